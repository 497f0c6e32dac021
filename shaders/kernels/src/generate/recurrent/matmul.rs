//! One step's matmul. A thread takes four units of one gate over a slice of K, and the owner of each unit adds
//! the slices up from workgroup memory.

use std::ops::Range;

use super::{THREADS, Thread, Tiling};
use crate::generate::index::{advance, is_vector};
use crate::ir::{Val, Var};

/// The rows of weights that a thread loads before it waits for any.
const UNROLL: u32 = 4;
/// Adding up more would take longer than it saves.
const MOST_SLICES: u32 = 32;

/// The state of a sequence and a unit.
type State<'s, 'b> = &'s dyn Fn(Val<'b>, Val<'b>) -> Val<'b>;

fn slices(tiling: Tiling, gates: u32) -> u32 {
    (THREADS / (gates * tiling.width / 4)).min(MOST_SLICES).min(tiling.k.div_ceil(UNROLL))
}

/// The iterations of a thread's loop over K.
pub(super) fn rounds(tiling: Tiling, gates: u32) -> u32 {
    tiling.k.div_ceil(slices(tiling, gates) * UNROLL)
}

impl<'b> Thread<'_, 'b> {
    /// The owner's sum for each of `gates`. `with_state` calls what it is given with the way to load the state.
    /// A barrier must come between two matmuls.
    pub(super) fn matmul(&self, gates: Range<u32>, with_state: impl FnOnce(&dyn Fn(State<'_, 'b>))) -> Vec<Val<'b>> {
        let b = self.cx.b;
        let Tiling { units, k: k_len, width, rows } = self.tiling;
        let count = gates.len() as u32;
        let quads = count * width / 4;
        let slices = slices(self.tiling, count);
        let (slice, quad) = (b.thread() / quads, b.thread() % quads);
        let gate = quad / (width / 4) + gates.start;
        let first = self.first_unit + quad % (width / 4) * 4;

        let sums: Vec<Var<'b>> = (0..4 * rows).map(|_| b.var(b.f32(0.0))).collect();
        let multiply = |state: State<'_, 'b>| {
            b.repeat(rounds(self.tiling, count), |round| {
                for unrolled in 0..UNROLL {
                    let k = (round * UNROLL + unrolled) * slices + slice;
                    let inside = if k_len.is_multiple_of(slices * UNROLL) { b.bool(true) } else { k.below(k_len) };
                    let k = inside.select(k, 0);
                    let weights = self.weights(gate, k, first);
                    for (row, sums) in (0..).zip(sums.chunks(4)) {
                        let x = state((self.first_row + row).min(&(self.batch() - 1)), k);
                        for (sum, &weight) in sums.iter().zip(&weights) {
                            sum.update(|sum| inside.select(x.mul_add(weight, sum), sum));
                        }
                    }
                }
            });
        };
        b.when(slice.below(slices) & first.below(units), || {
            with_state(&multiply);
            for (row, sums) in (0..).zip(sums.chunks(4)) {
                let sums: Vec<Val<'b>> = sums.iter().map(|sum| sum.get()).collect();
                self.partial_sums.store((slice * rows + row) * quads + quad, &sums);
            }
        });
        b.barrier();

        let totals: Vec<Var<'b>> = gates.map(|_| b.var(b.f32(0.0))).collect();
        b.when(self.is_owner, || {
            let unit_offset = (self.row - self.first_row) * (4 * quads) + self.unit - self.first_unit;
            for (gate, total) in (0..).zip(&totals) {
                let partials = (0..slices)
                    .map(|slice| self.partial_sums.get(unit_offset + (slice * rows * 4 * quads + gate * width)));
                total.set(partials.reduce(|sum, partial| sum + partial).expect("there is a slice"));
            }
        });
        totals.iter().map(|total| total.get()).collect()
    }

    /// Those of four units from `first`. Any past the last unit are arbitrary, and no owner reads their sums.
    fn weights(&self, gate: Val<'b>, k: Val<'b>, first: Val<'b>) -> Vec<Val<'b>> {
        let weights = &self.operands[1];
        if is_vector(&weights.view, 3) {
            let at = [self.direction, gate, k, first];
            let start = advance(self.cx.b.dim(&weights.view.offset), &at, &weights.view.strides);
            return self.cx.source(weights.buffer).load(start, 4);
        }
        let unit = |lane: u32| (first + lane).min(self.tiling.units - 1);
        (0..4).map(|lane| self.load(weights, &[self.direction, gate, k, unit(lane)])).collect()
    }
}
