//! Flash-decoding: attention for a few queries a head. The KV cache is read in place, since packing it would cost more
//! than using it. Threads share the heads, and the keys are not split.

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{Result, Sizes};

use super::Bound;
use super::scoring::{Scoring, pitch_for};
use crate::context::{Context, chunks};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

const MOST_QUERIES: usize = 2;

pub struct FlashDecoding {
    scoring: Scoring,
    keys: (BufferId, Strided),
    values: (BufferId, Strided),
    height: usize,
    tokens: usize,
    /// From one token's key, and value, to the next.
    strides: [isize; 2],
}

fn from_end<T: Clone>(list: &[T], back: usize) -> T {
    list[list.len() - back].clone()
}

pub fn suits([q, k, v]: [&Access; 3], sizes: &Sizes) -> Result<bool> {
    let contiguous = [k, v].iter().all(|x| from_end(&x.view.strides, 1) == 1);
    Ok(contiguous && from_end(&q.view.shape, 2).size_at(sizes)? <= MOST_QUERIES && k.view.count().size_at(sizes)? > 0)
}

impl FlashDecoding {
    pub fn new([q, k, v]: [&Access; 3], scoring: Scoring, sizes: &Sizes) -> Result<Self> {
        let bind = |x: &Access| Strided::new(&x.view, sizes).map(|view| (x.buffer, view));
        let [height, tokens] = [q, k].map(|x| sizes_of(&x.view.shape, sizes).map(|shape| from_end(&shape, 2)));
        let [key, value] = [k, v].map(|x| from_end(&x.view.strides, 2).value_at(sizes));
        Ok(Self {
            scoring,
            keys: bind(k)?,
            values: bind(v)?,
            height: height?,
            tokens: tokens?,
            strides: [key? as isize, value? as isize],
        })
    }
}

impl<S: Simd> Bound<S> for FlashDecoding {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let (simd, scoring, tokens) = (context.simd, &self.scoring, self.tokens);
        let head_dim = self.keys.1.columns;
        let width = self.values.1.columns;
        let [keys, values] = [self.keys.0, self.values.0].map(|buffer| context.read::<f32>(buffer));
        context.for_ranges(scoring.sink.view.row_count(), tokens * (head_dim + width) / 4, |rows, scratch| {
            let lens = [head_dim, pitch_for(tokens), tokens, width];
            let [query, scores, bias, results] = scratch.floats.take(lens);
            for row in rows {
                let needed = scoring.keys_for(context, row..row + 1, &mut scratch.registers);
                let first = row / self.height * tokens + needed.start;
                let [key, value] = [&self.keys.1, &self.values.1].map(|view| view.at(first, 0));
                scoring.load_queries(context, row, head_dim, query, &mut scratch.registers);
                simd.run(
                    #[inline(always)]
                    || {
                        for (token, score) in scores[..needed.len()].iter_mut().enumerate() {
                            let key = &keys[(key + token as isize * self.strides[0]) as usize..][..head_dim];
                            let mut acc = simd.splat(0.0);
                            let mut lanes = [0.0; 16];
                            for (query, key) in query.chunks(S::LANES).zip(key.chunks(S::LANES)) {
                                acc = simd.mul_add(simd.read(query), simd.read(key), acc);
                            }
                            simd.write(&mut lanes, acc);
                            for half in [8, 4, 2, 1].into_iter().filter(|&half| half < S::LANES) {
                                (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
                            }
                            *score = lanes[0];
                        }
                    },
                );
                let mut scale = [0.0];
                scoring.weigh(context, row, needed.clone(), [scores, bias, &mut scale], &mut scratch.registers);
                simd.run(
                    #[inline(always)]
                    || {
                        results.fill(0.0);
                        for stretch in chunks(0..needed.len(), 8) {
                            for (lanes, results) in chunks(0..width, S::LANES).zip(results.chunks_mut(S::LANES)) {
                                let mut acc = simd.read(results);
                                for token in stretch.clone() {
                                    let start = (value + token as isize * self.strides[1]) as usize;
                                    acc = simd.mul_add(
                                        simd.splat(scores[token]),
                                        simd.read(&values[start + lanes.start..][..lanes.len()]),
                                        acc,
                                    );
                                }
                                simd.write(results, acc);
                            }
                        }
                        results.iter_mut().for_each(|x| *x *= scale[0]);
                    },
                );
                scoring.sink.store(
                    context,
                    &Tile { rows: row..row + 1, columns: 0..width },
                    results,
                    &mut scratch.registers,
                );
            }
        });
    }
}
