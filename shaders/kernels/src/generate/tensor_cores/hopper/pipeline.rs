//! The pipeline stages between TMA and `wgmma`: blocks of 64 along K, each with an mbarrier.
//!
//! While one block is multiplied the warps meet at a barrier, which frees the block before it, and the first thread
//! starts the copies that refill that stage. A *step* counts blocks from the start of the kernel.

use tensorweft_graph::DType;

use super::operands::Side;
use super::{ROWS, Tile};
use crate::generate::context::Context;
use crate::generate::gemm::WorkTile;
use crate::generate::index::unravel;
use crate::generate::tensor_cores::Accumulators;
use crate::ir::{Builder, Hopper, Intrinsic, Mem, Space, Type, Val, Var};

pub(super) const BLOCK_K: u32 = Hopper::LINE;
const WARPGROUP: u32 = 128;
const LINE_CHUNKS: u32 = 8;

/// Of one instruction.
const INSTRUCTION_K: u32 = 16;

/// Starts the copies of a step, if there is such a step.
type Fetch<'a, 'b> = &'a dyn Fn(Val<'b>);

pub(super) struct Pipeline<'b> {
    b: &'b Builder,
    pub(super) dtype: DType,
    /// Of words. The stages come first, and the mbarriers last.
    pub(super) memory: Mem<'b>,
    first_mbarrier: u32,
    stages: u32,
    tile: Tile,
    sides: [Side; 2],
    maps: [usize; 2],
    accumulators: Mem<'b>,
    /// A thread whose wait has run out waits no more and starts no copy, but keeps meeting the others.
    on_time: Var<'b>,
    on_trial: bool,
}

impl<'b> Pipeline<'b> {
    /// What the stages take.
    pub(super) fn words(tile: Tile, stages: u32) -> u32 {
        4 * stages * stage_chunks(tile)
    }

    /// The caller may use the first `words` of the memory, which include the stages.
    pub(super) fn new(cx: &Context<'b>, tile: Tile, stages: u32, words: u32) -> Self {
        let (b, sides) = (cx.b, Side::both(&cx.kernel.work).expect("the tile was chosen for these operands"));
        let first_mbarrier = words.max(Self::words(tile, stages)).div_ceil(4);
        let memory = b.memory(Space::Workgroup(4 * (first_mbarrier + stages)), Type::U32);
        let maps = [0, 1].map(|at| {
            let lines = if sides[at].transposed { BLOCK_K } else { tile.size()[at] };
            cx.map(sides[at].mapped(lines))
        });
        Self {
            b,
            dtype: cx.dtype(sides[0].buffer()),
            memory,
            first_mbarrier,
            stages,
            tile,
            sides,
            maps,
            accumulators: b.memory(Space::Private(tile.columns / 2), Type::F32),
            on_time: b.var(b.bool(true)),
            on_trial: cx.can.on_trial,
        }
    }

    fn run(&self, op: Hopper, operands: &[Val<'b>]) -> Vec<Val<'b>> {
        self.b.intrinsic(Intrinsic::Hopper { op, memory: self.memory.number() }, operands)
    }

    /// How often the stages have all been used before `step`. ptxas would make a true division of this.
    fn laps(&self, step: Val<'b>) -> Val<'b> {
        let reciprocal = (1u64 << 33).div_ceil(self.stages.into());
        ((step.to(Type::U64) * self.b.constant(Type::U64, reciprocal)) >> 33).to(Type::U32)
    }

    fn stage(&self, step: Val<'b>) -> Val<'b> {
        step - self.laps(step) * self.stages
    }

    fn mbarrier(&self, step: Val<'b>) -> Val<'b> {
        self.stage(step) + self.first_mbarrier
    }

    /// The first chunk of each operand.
    fn shared_tiles(&self, step: Val<'b>) -> [Val<'b>; 2] {
        [0, ROWS * LINE_CHUNKS].map(|start| self.stage(step) * stage_chunks(self.tile) + start)
    }

    /// Readies the mbarriers, and fills all stages but one.
    pub(super) fn start(&self, fetch: Fetch<'_, 'b>) {
        let (b, is_first) = (self.b, self.b.thread().equals(0));
        b.when(is_first, || {
            (0..self.stages).for_each(|step| drop(self.run(Hopper::InitMbarrier, &[self.mbarrier(b.u32(step))])));
            self.run(Hopper::PublishMbarriers, &[]);
        });
        b.barrier();
        b.when(is_first, || (0..self.stages - 1).for_each(|step| fetch(b.u32(step))));
    }

    /// Copies one `block` of a tile's K into the stage of `step`.
    pub(super) fn fetch(&self, step: Val<'b>, work_tile: &WorkTile<'b>, block: Val<'b>) {
        let along = work_tile.k_start + block * BLOCK_K;
        let within_batch = unravel(work_tile.batch, self.sides[1].batch_shape());
        self.run(Hopper::ExpectBytes, &[self.mbarrier(step), self.b.u32(16 * stage_chunks(self.tile))]);
        for (at, (side, first)) in self.sides.iter().zip([work_tile.top, work_tile.side]).enumerate() {
            if let Some(pixel) = side.pixel(first) {
                let operands = [vec![self.shared_tiles(step)[at], self.mbarrier(step), along], pixel].concat();
                self.run(Hopper::TmaLoadPixels(self.maps[at]), &operands);
                continue;
            }
            let boxes = if side.transposed { self.tile.size()[at] / Hopper::LINE } else { 1 };
            for row in (0..boxes).map(|number| number * Hopper::LINE) {
                let mut operands = vec![self.shared_tiles(step)[at] + row * LINE_CHUNKS, self.mbarrier(step)];
                operands.extend(if side.transposed { [first + row, along] } else { [along, first + row] });
                operands.extend(side.axes[2..].iter().map(|&axis| within_batch[axis]));
                self.run(Hopper::TmaLoad(self.maps[at]), &operands);
            }
        }
    }

    pub(super) fn clear_accumulators(&self) {
        (0..self.tile.columns / 2).for_each(|at| self.accumulators.set(self.b.u32(at), self.b.f32(0.0)));
    }

    /// Starts the MMAs of a step, and refills the stage of the one before. They are still running on return.
    pub(super) fn multiply(&self, step: Val<'b>, fetch: Fetch<'_, 'b>) {
        let b = self.b;
        b.when(self.on_time.get(), || {
            self.on_time.set(self.run(Hopper::AwaitMbarrier, &[self.mbarrier(step), self.laps(step) % 2])[0]);
        });
        let [lefts, rights] = self.shared_tiles(step);
        let lefts = lefts + b.thread() / WARPGROUP * (Hopper::LINE * LINE_CHUNKS);
        let transposed = self.sides.each_ref().map(|side| side.transposed);
        let multiply = Hopper::Multiply {
            accumulators: self.accumulators.number(),
            dtype: self.dtype,
            columns: self.tile.columns,
            transposed,
        };
        // In chunks, from one instruction's operand to the next along K.
        let strides = transposed.map(|across| INSTRUCTION_K * LINE_CHUNKS / if across { 1 } else { Hopper::LINE });
        self.run(Hopper::WgmmaFence, &[]);
        for k_step in 0..BLOCK_K / INSTRUCTION_K {
            self.run(multiply, &[lefts + k_step * strides[0], rights + k_step * strides[1]]);
        }
        self.run(Hopper::WgmmaCommit, &[]);
        self.run(Hopper::WgmmaWait(1), &[]);
        b.barrier();
        b.when(b.thread().equals(0) & self.on_time.get(), || fetch(step + (self.stages - 1)));
    }

    /// Waits for the MMAs, and gives this thread's accumulators. If a wait has run out, the launch ends.
    pub(super) fn accumulators(&self) -> Vec<Accumulators<'b>> {
        let b = self.b;
        self.run(Hopper::WgmmaWait(0), &[]);
        b.when(!self.on_time.get() & b.bool(!self.on_trial), || drop(self.run(Hopper::Abort, &[])));
        (0..self.tile.columns / 8).map(|at| self.accumulators.load(b.u32(at), 4)).collect()
    }

    /// A lost device would leave nothing to fall back on, so a known-answer check that ran out of time gets NaN instead.
    pub(super) fn checked(&self, results: &[Val<'b>]) -> Vec<Val<'b>> {
        let is_valid = if self.on_trial { self.on_time.get() } else { self.b.bool(true) };
        results.iter().map(|&result| is_valid.select(result, f32::NAN)).collect()
    }
}

fn stage_chunks(tile: Tile) -> u32 {
    (ROWS + tile.columns) * LINE_CHUNKS
}
