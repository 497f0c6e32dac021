//! Top-k and argsort. Each element becomes an integer key and its position, which no two share, so any sort gives the
//! composite op's order.
//!
//! The first launch sorts runs of up to 2,048 elements with a bitonic network in workgroup memory, and keeps the first
//! k of each. While a row has several runs, a further launch merges them 16 at a time: a thread takes one candidate,
//! and finds its place by a binary search of each run. Launches pass candidates on through the scratch.

use tensorweft_compiler::{Access, Expr, Kernel, Term, View};
use tensorweft_graph::{DType, Dim, Error, Result, Sizes};

use super::context::Context;
use super::index::{count, div_ceil, last, leading, unravel};
use super::{Grid, SCRATCH};
use crate::ir::{Mem, Space, Type, Val};

const THREADS: u32 = 256;
/// WebGPU's 16 KiB of workgroup memory.
const SHARED_WORDS: u32 = 4096;
const MOST_MERGED: u32 = 16;
/// Indices into the scratch are 32-bit.
const MOST_SCRATCH_WORDS: usize = i32::MAX as usize;

/// The launches for one range of sizes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TopK {
    /// The words of a candidate: those of its key, its position, and padding to a whole vector.
    words: u32,
    /// The elements of a run in the first launch; a power of two.
    run: u32,
    /// At least k.
    kept: u32,
    /// The runs that become one in each merge.
    fan_in: u32,
    pub(super) merges: u32,
}

impl TopK {
    pub(super) fn choose(kernel: &Kernel, source: &Expr, shape: &[Dim], sizes: &Sizes) -> Result<Self> {
        let too_large = || {
            Error::unsupported("it sorts more elements than a GPU kernel can index")
                .at(format_args!("node {:?} ({})", kernel.label, kernel.summary()))
                .with_help("use a smaller batch or input, or run on the cpu device")
        };
        // A symbolic size is rounded up to a power of 16, so that few sizes compile anything.
        let bound = |dim: &Dim| {
            let size = u32::try_from(dim.size_at(sizes)?).ok().filter(|&size| size <= 1 << 28).ok_or_else(too_large)?;
            let bits = size.next_power_of_two().ilog2();
            Result::<u32>::Ok(if dim.known().is_some() { size } else { 1 << bits.next_multiple_of(4) })
        };
        let words = if source.dtype().size() == 8 { 4 } else { 2 };
        let len = bound(last(shape))?;
        let run = len.next_power_of_two().clamp(2, SHARED_WORDS / words);
        let fan_in = len.div_ceil(run).min(MOST_MERGED);
        let mut top_k = Self { words, run, kept: bound(last(kernel.shape()))?, fan_in, merges: 0 };
        while (top_k.span(top_k.merges) as usize) < last(shape).size_at(sizes)? {
            top_k.merges += 1;
        }
        match top_k.scratch_words(shape) {
            Some(words) if words.size_at(sizes)? > MOST_SCRATCH_WORDS => Err(too_large()),
            _ => Ok(top_k),
        }
    }

    /// The elements of a row that one run stands for, after this many merges.
    fn span(self, merges: u32) -> u32 {
        self.run * self.fan_in.pow(merges)
    }

    /// The room that such a run has for candidates.
    fn room(self, merges: u32) -> u32 {
        self.kept.min(self.span(merges))
    }

    /// The room of all runs of all rows.
    fn candidates(self, shape: &[Dim], merges: u32) -> Dim {
        count(leading(shape)) * div_ceil(last(shape), self.span(merges)) * self.room(merges) as usize
    }

    /// Where they start in the scratch.
    fn start(self, shape: &[Dim], merges: u32) -> Dim {
        (0..merges).map(|earlier| self.candidates(shape, earlier)).sum()
    }

    pub(super) fn scratch_words(self, shape: &[Dim]) -> Option<Dim> {
        (self.merges > 0).then(|| self.start(shape, self.merges) * self.words as usize)
    }

    /// The kernel as launch number `launch` sees it: all but the last write the scratch.
    pub(super) fn kernel_for(self, kernel: &Kernel, launch: u32) -> Kernel {
        if launch == self.merges {
            return kernel.clone();
        }
        let output = Access { buffer: SCRATCH, view: View::dense(kernel.shape()) };
        Kernel { epilogue: Expr::of(DType::U32, Term::Result), output, ..kernel.clone() }
    }

    pub(super) fn sort<'b>(self, cx: &Context<'b>, source: &Expr, shape: &[Dim], descending: bool) -> Grid {
        let (b, len) = (cx.b, last(shape));
        let tile = self.run.max(2 * THREADS);
        let runs_in_row = if self.merges == 0 { Dim::ONE } else { div_ceil(len, self.run) };
        let runs = count(leading(shape)) * &runs_in_row;
        let shared = b.memory(Space::Workgroup(tile * self.words), Type::U32);
        let each_slot = |visit: &dyn Fn(Slot<'b>)| {
            b.repeat(tile / THREADS, |round| {
                let slot = round * THREADS + b.thread();
                let number = b.group() * (tile / self.run) + slot / self.run;
                let (run, place) = (number % &runs_in_row, slot % self.run);
                let column = run * self.run + place;
                let inside = number.below(&runs) & column.below(len);
                visit(Slot { slot, row: number / &runs_in_row, run, place, column, inside });
            });
        };

        each_slot(&|Slot { slot, row, column, inside, .. }| {
            let mut at = unravel(inside.select(row, 0), leading(shape));
            at.push(inside.select(column, 0));
            let value = cx.evaluate(source, &at, at.len() - 1, 1, &[])[0];
            // What lies past the end has the last key and a later position than any element.
            let ordered = |word| inside.select(if descending { word ^ u32::MAX } else { word }, u32::MAX);
            let mut candidate: Vec<Val<'_>> =
                key(value, source.dtype()).into_iter().map(|word: Val<'_>| ordered(word)).collect();
            candidate.resize(self.words as usize, column);
            shared.store(slot, &candidate);
        });
        b.barrier();
        self.bitonic_network(cx, shared, tile);
        each_slot(&|Slot { slot, row, run, place, inside, .. }| {
            b.when(inside, || self.keep(cx, shape, 0, [row, run, place], &shared.load(slot, self.words)));
        });
        Grid { name: "top_k", threads: THREADS, groups: div_ceil(&runs, tile / self.run) }
    }

    /// Sorts each run. The first stage of each size pairs mirrored places, so that every exchange is ascending.
    fn bitonic_network<'b>(self, cx: &Context<'b>, shared: Mem<'b>, tile: u32) {
        let b = cx.b;
        let levels = self.run.ilog2();
        let half = b.var(b.u32(1));
        let distance = b.var(b.u32(1));
        b.repeat(levels * (levels + 1) / 2, |_| {
            let this_half = half.get();
            let this_distance = distance.get();
            let flipped = this_distance.equals(this_half).select(this_half * 2 - 1, this_distance);
            b.repeat(tile / 2 / THREADS, |round| {
                let pair = round * THREADS + b.thread();
                let low = pair * 2 - (pair & (this_distance - 1));
                let high = low ^ flipped;
                let [first, second] = [low, high].map(|slot| shared.load(slot, self.words));
                b.when(precedes(&second, &first), || {
                    shared.store(low, &second);
                    shared.store(high, &first);
                });
            });
            b.barrier();
            let is_sorted = this_distance.equals(1);
            half.set(is_sorted.select(this_half * 2, this_half));
            distance.set(is_sorted.select(this_half * 2, this_distance >> 1));
        });
    }

    /// Merges the runs that `done` merges have left.
    pub(super) fn merge(self, cx: &Context<'_>, shape: &[Dim], done: u32) -> Grid {
        let (b, len) = (cx.b, last(shape));
        let (span, room) = (self.span(done), self.room(done));
        let runs_in_row = div_ceil(len, span);
        let total = self.candidates(shape, done);
        let scratch = cx.typed_source(SCRATCH, DType::U32);
        let start = b.dim(&self.start(shape, done));
        let load = |number| scratch.load((start + number) * self.words, self.words);
        let filled = |run| (b.dim(len) - b.dim(len).min(b.u32(span) * run)).min(room);

        let number = b.group() * THREADS + b.thread();
        let row = number / room / &runs_in_row;
        let run = number / room % &runs_in_row;
        b.when(number.below(&total) & (number % room).below(filled(run)), || {
            let candidate = load(number);
            let merged = run / self.fan_in;
            // By run, the candidates that come before this one. The searches go side by side, so their loads overlap.
            let counts: Vec<_> = (0..self.fan_in).map(|_| b.var(b.u32(0))).collect();
            b.repeat(room.ilog2() + 1, |level| {
                for (sibling, count) in (0..).zip(&counts) {
                    let other = merged * self.fan_in + sibling;
                    let tried = count.get() + (b.u32(1 << room.ilog2()) >> level);
                    let exists = tried.at_most(filled(other));
                    let probe = load(exists.select((row * &runs_in_row + other) * room + tried - 1, number));
                    count.update(|count| precedes(&probe, &candidate).select(tried, count));
                }
            });
            let place = counts.iter().fold(b.u32(0), |place, count| place + count.get());
            self.keep(cx, shape, done + 1, [row, merged, place], &candidate);
        });
        Grid { name: "top_k_merge", threads: THREADS, groups: div_ceil(&total, THREADS) }
    }

    /// Stores a candidate at its place in a run, if that is among the first k: for the next merge, or as a result.
    fn keep<'b>(
        self,
        cx: &Context<'b>,
        shape: &[Dim],
        merges: u32,
        [row, run, place]: [Val<'b>; 3],
        candidate: &[Val<'b>],
    ) {
        if merges == self.merges {
            let position = candidate[candidate.len() - 1].to(Type::U64);
            return cx.b.when(place.below(last(cx.kernel.shape())), || cx.finish(row, place, &[position]));
        }
        let run = row * &div_ceil(last(shape), self.span(merges)) + run;
        let number = run * self.room(merges) + place + &self.start(shape, merges);
        cx.b.when(place.below(self.room(merges)), || cx.output().store(number, candidate));
    }
}

/// One place of a workgroup's tile.
struct Slot<'b> {
    slot: Val<'b>,
    row: Val<'b>,
    /// The run within its row, and the place within that.
    run: Val<'b>,
    place: Val<'b>,
    column: Val<'b>,
    inside: Val<'b>,
}

/// Words whose unsigned order is that of the values, the most significant first. Both zeros are one key, and every NaN
/// is the last.
fn key(value: Val<'_>, dtype: DType) -> Vec<Val<'_>> {
    const SIGN: u32 = 1 << 31;
    let bias = if dtype.is_signed() { SIGN } else { 0 };
    match value.ty() {
        Type::F32 => {
            let magnitude = value.bits() & !SIGN;
            let signed = value.bits().at_least(SIGN).select(-magnitude, magnitude);
            vec![magnitude.at_most(f32::INFINITY.to_bits()).select(signed ^ SIGN, u32::MAX)]
        }
        Type::U64 => vec![(value >> 32).to(Type::U32) ^ bias, value.to(Type::U32)],
        _ => vec![value.to(Type::U32) ^ bias],
    }
}

fn precedes<'b>(a: &[Val<'b>], b: &[Val<'b>]) -> Val<'b> {
    let never = a[0].builder.bool(false);
    a.iter().zip(b).rfold(never, |later, (&a, &b)| a.below(b) | (a.equals(b) & later))
}
