//! The positions of the least or greatest elements of each row. Elements become integer keys, of which the least are
//! wanted, and a stretch with none below the bound so far is passed over at the speed of vectors.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::cast_slice_mut;
use tensorweft_graph::{DType, ReduceOp};

use super::sort::{Entry, entry, key_of, sort, sort_long_row};
use super::{Bound, lanes};
use crate::SPECIALISES;
use crate::context::{Context, Floats, Scratch, Shared, chunks};
use crate::interpreter::{BAND, BLOCK, Formula, Sink, Tile, Values};
use crate::simd::Simd;

/// Keys that are compared with the bound at once.
const STRETCH: usize = 32;
/// Up to this many are kept in order as they come.
const FEW: usize = 16;
/// From this length on, threads share the sort of a row, if at least one in so many of its elements is wanted.
const LONG_ROW: usize = 1 << 15;
const SORTED_SHARE: usize = 32;
/// Up to this length, keeping a selection would take longer than comparing.
const SHORT_ROW: usize = 64;

pub struct TopK {
    pub source: Formula,
    pub width: usize,
    pub descending: bool,
    pub sink: Sink,
}

/// The least keys of a row so far, each above its position.
#[derive(Clone, Default)]
struct Selection {
    kept: Vec<Entry>,
    /// A later key has to be below this.
    bound: Option<u64>,
}

impl Selection {
    /// `keys` are those from position `first` on.
    #[inline(always)]
    fn offer(&mut self, keys: &[u64], first: usize, count: usize) {
        if count == 1 {
            let least = keys.iter().copied().fold(u64::MAX, u64::min);
            return self.offer_least(least, || first + position_of(keys, |key| key == least));
        }
        if count > FEW && self.bound.is_none() && self.kept.len() + keys.len() < 2 * count {
            return self.kept.extend(keys.iter().zip(first..).map(|(&key, position)| entry(key, position)));
        }
        for (stretch, first) in keys.chunks(STRETCH).zip((first..).step_by(STRETCH)) {
            if self.bound.is_none_or(|bound| stretch.iter().fold(false, |any, &key| any | (key < bound))) {
                self.admit(stretch, first, count);
            }
        }
    }

    /// Where one is wanted.
    #[inline(always)]
    fn offer_least(&mut self, key: u64, position: impl FnOnce() -> usize) {
        if self.bound.is_none_or(|bound| key < bound) {
            self.kept.clear();
            self.kept.push(position() as u128);
            self.bound = Some(key);
        }
    }

    fn admit(&mut self, keys: &[u64], first: usize, count: usize) {
        for (&key, position) in keys.iter().zip(first..) {
            if self.bound.is_some_and(|bound| key >= bound) {
                continue;
            }
            let entry = entry(key, position);
            self.kept.push(entry);
            if count <= FEW {
                let mut at = self.kept.len() - 1;
                while at > 0 && self.kept[at - 1] > entry {
                    self.kept.swap(at - 1, at);
                    at -= 1;
                }
            } else if self.kept.len() == 2 * count {
                self.kept.select_nth_unstable(count - 1);
            } else {
                continue;
            }
            self.kept.truncate(count);
            self.bound = self.kept.get(count - 1).copied().map(key_of);
        }
    }

    /// Appends the positions in order, and starts afresh.
    fn finish(&mut self, count: usize, positions: &mut Vec<u64>, room: &mut Floats) {
        if count > FEW && SPECIALISES {
            let [spare] = room.take([size_of_val(&self.kept[..]) / size_of::<f32>()]);
            sort(&mut self.kept, cast_slice_mut(spare));
        } else if count > FEW {
            self.kept.sort_unstable();
        }
        positions.extend(self.kept.drain(..).take(count).map(|entry| entry as u64));
        self.bound = None;
    }
}

/// The first of the items that are wanted, of which there is one.
#[inline(always)]
fn position_of<T: Copy>(items: &[T], is_wanted: impl Fn(T) -> bool) -> usize {
    let mut first = 0;
    for stretch in items.chunks(STRETCH) {
        if stretch.iter().fold(false, |any, &item| any | is_wanted(item)) {
            break;
        }
        first += STRETCH;
    }
    first + items[first..].iter().position(|&item| is_wanted(item)).expect("one is wanted")
}

impl TopK {
    /// In the order of [`tensorweft_graph::Scalar::order`], or its reverse.
    #[inline(always)]
    fn write_keys(&self, values: Values, keys: &mut [u64]) {
        const SIGN: u64 = 1 << 63;
        let reverse = if self.descending { u64::MAX } else { 0 };
        let of_double = |x: f64| {
            // The sum makes the zeros equal.
            let bits = (x + 0.0).to_bits();
            (if x.is_nan() { u64::MAX } else { bits ^ ((bits as i64 >> 63) as u64 | SIGN) }) ^ reverse
        };
        let of_single = |x: f32| u64::from(self.key_of_single(x));
        match (values, self.source.dtype()) {
            (Values::Narrow(xs), _) => keys.iter_mut().zip(xs).for_each(|(key, &x)| *key = of_single(x)),
            (Values::Wide(words), DType::F64) => {
                keys.iter_mut().zip(words).for_each(|(key, &word)| *key = of_double(f64::from_bits(word)))
            }
            (Values::Wide(words), dtype) => {
                let flip = if dtype == DType::U64 { reverse } else { reverse ^ SIGN };
                keys.iter_mut().zip(words).for_each(|(key, &word)| *key = word ^ flip)
            }
        }
    }

    #[inline(always)]
    fn key_of_single(&self, x: f32) -> u32 {
        let bits = (x + 0.0).to_bits();
        let rising = if x.is_nan() { u32::MAX } else { bits ^ ((bits as i32 >> 31) as u32 | 1 << 31) };
        rising ^ if self.descending { u32::MAX } else { 0 }
    }

    /// Where one is wanted.
    fn pick_in_short_rows<S: Simd>(&self, context: &Context<S>, rows: Range<usize>, scratch: &mut Scratch) {
        let width = self.width;
        let [mut keys, mut least, mut positions] = [[0; BLOCK]; 3];
        for rows in chunks(rows, BLOCK / width) {
            let tile = Tile { rows: rows.clone(), columns: 0..width };
            let values = self.source.evaluate(context, &tile, None, &mut scratch.spare_registers);
            let (keys, least, positions) =
                (&mut keys[..tile.len()], &mut least[..rows.len()], &mut positions[..rows.len()]);
            context.simd.run(
                #[inline(always)]
                || {
                    self.write_keys(values, keys);
                    least.fill(u64::MAX);
                    positions.fill(0);
                    // The rows are independent chains, and no comparison is a branch.
                    for column in 0..width {
                        let keys = keys[column..].iter().step_by(width);
                        for ((least, position), &key) in least.iter_mut().zip(&mut *positions).zip(keys) {
                            *position = std::hint::select_unpredictable(key < *least, column as u64, *position);
                            *least = key.min(*least);
                        }
                    }
                },
            );
            self.sink.store_range(context, rows, Some(Values::Wide(positions)), &mut scratch.registers);
        }
    }

    fn sorts_long_rows(&self) -> bool {
        SPECIALISES && self.width >= LONG_ROW && self.sink.view.columns >= self.width / SORTED_SHARE
    }

    fn sort_row<S: Simd>(&self, context: &Context<S>, row: usize, workspace: &mut [f32]) {
        let (entries, keys) = workspace.split_at_mut(self.width * size_of::<Entry>() / size_of::<f32>());
        let keys: &mut [u64] = cast_slice_mut(keys);
        let shared = Shared::new(keys);
        context.for_ranges(self.width, self.source.cost() + 1, |columns, scratch| {
            for columns in chunks(columns, BLOCK) {
                // SAFETY: the ranges are disjoint.
                let keys = unsafe { shared.part(columns.start, columns.len()).as_mut_slice() };
                let tile = Tile { rows: row..row + 1, columns };
                let values = self.source.evaluate(context, &tile, None, &mut scratch.registers);
                context.simd.run(
                    #[inline(always)]
                    || self.write_keys(values, keys),
                );
            }
        });
        let count = self.sink.view.columns;
        sort_long_row(context, keys, cast_slice_mut(entries), count, |rank, sorted, scratch| {
            scratch.words.clear();
            scratch.words.extend(sorted.iter().map(|&entry| entry as u64));
            let first = row * count + rank;
            let positions = Some(Values::Wide(&scratch.words));
            self.sink.store_range(context, first..first + sorted.len(), positions, &mut scratch.registers);
        });
    }
}

impl<S: Simd> Bound<S> for TopK {
    fn workspace(&self) -> usize {
        if self.sorts_long_rows() { self.width * (size_of::<Entry>() + size_of::<u64>()) / size_of::<f32>() } else { 0 }
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let count = self.sink.view.columns;
        let height = self.sink.view.row_count();
        if self.sorts_long_rows() {
            let workspace = &mut workspace[..Bound::<S>::workspace(self)];
            return (0..height).for_each(|row| self.sort_row(context, row, workspace));
        }
        if SPECIALISES && count == 1 && self.width <= SHORT_ROW {
            return context
                .for_ranges(height, 2 * self.width, |rows, scratch| self.pick_in_short_rows(context, rows, scratch));
        }
        let band = if self.source.is_transposed() && count <= BLOCK { BAND } else { 1 };
        let together = (BLOCK / self.width / band).max(1) * band;
        context.for_ranges(height.div_ceil(band), band * (2 * self.width + 32 * count), |bands, scratch| {
            let rows = bands.start * band..height.min(bands.end * band);
            let mut selections = vec![Selection::default(); together.min(rows.len())];
            let mut keys = [0; BLOCK];
            for rows in chunks(rows, together) {
                for columns in chunks(0..self.width, BLOCK / rows.len()) {
                    let tile = Tile { rows: rows.clone(), columns };
                    let values = self.source.evaluate(context, &tile, None, &mut scratch.spare_registers);
                    context.simd.run(
                        #[inline(always)]
                        || {
                            if let Values::Narrow(xs) = values
                                && count == 1
                                && self.descending
                                && SPECIALISES
                            {
                                for (selection, xs) in selections.iter_mut().zip(xs.chunks_exact(tile.columns.len())) {
                                    let greatest = lanes::reduce(context.simd, ReduceOp::Max, xs) as f32;
                                    selection.offer_least(
                                        self.key_of_single(greatest).into(),
                                        #[inline(always)]
                                        || tile.columns.start + position_of(xs, |x| (x == greatest) | x.is_nan()),
                                    );
                                }
                                return;
                            }
                            let keys = &mut keys[..tile.len()];
                            self.write_keys(values, keys);
                            for (selection, keys) in selections.iter_mut().zip(keys.chunks_exact(tile.columns.len())) {
                                selection.offer(keys, tile.columns.start, count);
                            }
                        },
                    );
                }
                scratch.words.clear();
                selections[..rows.len()]
                    .iter_mut()
                    .for_each(|selection| selection.finish(count, &mut scratch.words, &mut scratch.floats));
                let positions = Some(Values::Wide(&scratch.words));
                self.sink.store_range(context, rows.start * count..rows.end * count, positions, &mut scratch.registers);
            }
        });
    }
}
