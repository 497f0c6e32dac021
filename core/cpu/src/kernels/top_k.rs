//! The positions of the least or greatest elements of each row: a selection, and a sort of what it keeps.

use tensorweft_graph::Scalar;

use super::Bound;
use crate::context::Context;
use crate::interpreter::{Formula, Sink, Tile, Values};
use crate::selection::sort_least;
use crate::simd::Simd;

pub struct TopK {
    pub source: Formula,
    pub width: usize,
    pub descending: bool,
    pub sink: Sink,
}

/// An integer in the order of [`Scalar::order`].
fn key(value: Scalar) -> i128 {
    match value {
        Scalar::Int(whole) => whole,
        Scalar::Float(x) if x.is_nan() => i64::MAX.into(),
        Scalar::Float(x) => i128::from(x.abs().to_bits()) * if x < 0.0 { -1 } else { 1 },
    }
}

impl<S: Simd> Bound<S> for TopK {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let (count, sign) = (self.sink.view.columns, if self.descending { -1 } else { 1 });
        context.for_ranges(self.sink.view.row_count(), 16 * self.width, |rows, scratch| {
            let mut keys: Vec<(i128, u64)> = Vec::with_capacity(self.width);
            for row in rows {
                keys.clear();
                for tile in Tile::covering(row * self.width..(row + 1) * self.width, self.width) {
                    let values = self.source.evaluate(context, &tile, None, &mut scratch.registers);
                    keys.extend(
                        tile.columns
                            .clone()
                            .enumerate()
                            .map(|(at, column)| (sign * key(values.get(self.source.dtype(), at)), column as u64)),
                    );
                }
                sort_least(&mut keys, count, Ord::cmp);
                scratch.words.clear();
                scratch.words.extend(keys.iter().map(|&(_, position)| position));
                self.sink.store_range(
                    context,
                    row * count..(row + 1) * count,
                    Some(Values::Wide(&scratch.words)),
                    &mut scratch.registers,
                );
            }
        });
    }
}
