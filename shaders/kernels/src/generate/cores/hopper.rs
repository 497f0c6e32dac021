//! Matmul of halves on Hopper's `wgmma`, fed by its copy engine.
//!
//! Two warpgroups each keep 64 rows of a tile of 128×256 or 128×128, and multiply straight from a ring of blocks that
//! are 64 deep. While one block is multiplied the warps meet at a barrier, which frees the block before it, and the
//! first thread starts the copies that refill that place. Edges need no tests, since the copy engine gives zeros there.

use tensorweft_compiler::{Access, Kernel, Plan, View, Work};
use tensorweft_graph::{DType, Result, Sizes};

use super::drain::{self, drain};
use crate::generate::Grid;
use crate::generate::context::Context;
use crate::generate::gemm::{Product, Share};
use crate::generate::index::{div_ceil, unravel};
use crate::ir::{Hopper, Intrinsic, Mma, Space, Type, Unit, Val};
use crate::tensor_map::Mapped;

const ROWS: u32 = 128;
const THREADS: u32 = 256;
const WARPGROUP: u32 = 128;
const DEPTH: u32 = Hopper::LINE;
const LINE_CHUNKS: u32 = 8;

/// Of one instruction.
const STEP: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::generate) struct Tile {
    columns: u32,
}

impl Tile {
    pub(in crate::generate) const CANDIDATES: [Self; 2] = [Self { columns: 256 }, Self { columns: 128 }];

    pub(in crate::generate) fn size(self) -> [u32; 2] {
        [ROWS, self.columns]
    }
}

/// One operand, whose rows are those of the result or its columns.
struct Side<'a> {
    access: &'a Access,
    /// Whether its lines run across the depth.
    transposed: bool,
    /// Its axes in the order of its tensor map. Those of the batch along which it repeats are left out.
    axes: Vec<usize>,
}

impl<'a> Side<'a> {
    fn both(a: &'a Access, b: &'a Access) -> [Self; 2] {
        let batch = a.view.shape.len() - 2;
        [(a, batch + 1, batch), (b, batch, batch + 1)].map(|(access, depth, rows)| {
            let strides = &access.view.strides;
            let transposed = strides[depth] != 1;
            let matrix = if transposed { [rows, depth] } else { [depth, rows] };
            let axes = matrix.into_iter().chain((0..batch).rev().filter(|&axis| strides[axis] != 0)).collect();
            Self { access, transposed, axes }
        })
    }

    fn view(&self) -> View {
        self.access.view.permute(&self.axes)
    }

    /// The rows in a box, out of those of a tile.
    fn box_rows(&self, rows: u32) -> u32 {
        if self.transposed { Hopper::LINE } else { rows }
    }

    /// In chunks, from one instruction's operand to the next along the depth.
    fn step(&self) -> u32 {
        if self.transposed { STEP * LINE_CHUNKS } else { STEP * LINE_CHUNKS / Hopper::LINE }
    }
}

/// Whether this generator can take the kernel. It goes by the true sizes, since the copy engine needs aligned strides.
pub(in crate::generate) fn takes(plan: &Plan, kernel: &Kernel, sizes: &Sizes) -> Result<bool> {
    let Work::MatMul { a, b } = &kernel.work else { return Ok(false) };
    let [dtype, other] = [a, b].map(|operand| plan.buffer(operand.buffer).dtype);
    let mut fits = dtype == other && matches!(dtype, DType::F16 | DType::BF16);
    for side in Side::both(a, b) {
        fits &= Mapped::fits(&side.view(), sizes)?;
    }
    Ok(fits)
}

pub(in crate::generate) fn generate<'b>(
    cx: &Context<'b>,
    product: &Product,
    [left, right]: [&Access; 2],
    Tile { columns }: Tile,
) -> Grid {
    let (b, dtype, sides) = (cx.b, cx.dtype(left.buffer), Side::both(left, right));
    let Share { batch, top, side, front, depth, groups } = product.share(cx, ROWS, columns);
    let (blocks, is_first) = (div_ceil(&depth, DEPTH), b.thread().equals(0));

    // A multiprocessor has 227 KiB: one ring of the wide tile, or two of the narrow one. The signals follow the ring.
    let (stages, stage_chunks) = (if columns > ROWS { 4 } else { 3 }, (ROWS + columns) * LINE_CHUNKS);
    let ring_chunks = (stages * stage_chunks).max(drain::words(THREADS / 32, columns) / 4);
    let memory = b.memory(Space::Workgroup(4 * (ring_chunks + stages)), Type::U32);
    let run = |op, operands: &[Val<'b>]| b.intrinsic(Intrinsic::Hopper { op, memory: memory.number() }, operands);
    let signal = |block: Val<'b>| block % stages + ring_chunks;
    let panels = |block: Val<'b>| [0, ROWS * LINE_CHUNKS].map(|start| block % stages * stage_chunks + start);

    let (tile, within_batch) =
        ([(top, ROWS), (side, columns)], unravel(batch, &left.view.shape[..left.view.shape.len() - 2]));
    let maps = [0, 1].map(|at| {
        let (own, rows) = (&sides[at], tile[at].1);
        cx.map(Mapped { buffer: own.access.buffer, view: own.view(), lines: if own.transposed { DEPTH } else { rows } })
    });
    let fetch = |block: Val<'b>| {
        run(Hopper::ExpectBytes, &[signal(block), b.u32(16 * stage_chunks)]);
        for (at, own) in sides.iter().enumerate() {
            let ((first, rows), along) = (tile[at], front + block * DEPTH);
            for row in (0..rows / own.box_rows(rows)).map(|number| number * Hopper::LINE) {
                let mut operands = vec![panels(block)[at] + row * LINE_CHUNKS, signal(block)];
                operands.extend(if own.transposed { [first + row, along] } else { [along, first + row] });
                operands.extend(own.axes[2..].iter().map(|&axis| within_batch[axis]));
                run(Hopper::CopyBox(maps[at]), &operands);
            }
        }
    };

    b.when(is_first, || {
        (0..stages).for_each(|block| drop(run(Hopper::InitSignal, &[signal(b.u32(block))])));
        run(Hopper::PublishSignals, &[]);
    });
    b.barrier();
    b.when(is_first, || {
        (0..stages - 1).map(|block| b.u32(block)).for_each(|at| b.when(at.below(&blocks), || fetch(at)))
    });

    let sums = b.memory(Space::Private(columns / 2), Type::F32);
    (0..columns / 2).for_each(|at| sums.set(b.u32(at), b.f32(0.0)));
    let multiply = Hopper::Multiply {
        sums: sums.number(),
        dtype,
        columns,
        transposed: sides.each_ref().map(|own| own.transposed),
    };
    // A thread whose wait has run out waits no more and starts no copy, but keeps meeting the others.
    let on_time = b.var(b.bool(true));
    b.repeat(&blocks, |block| {
        b.when(on_time.get(), || on_time.set(run(Hopper::AwaitSignal, &[signal(block), block / stages % 2])[0]));
        let [lefts, rights] = panels(block);
        let lefts = lefts + b.thread() / WARPGROUP * (Hopper::LINE * LINE_CHUNKS);
        run(Hopper::BeginProducts, &[]);
        for step in 0..DEPTH / STEP {
            run(multiply, &[lefts + step * sides[0].step(), rights + step * sides[1].step()]);
        }
        run(Hopper::CommitProducts, &[]);
        run(Hopper::AwaitProducts(1), &[]);
        b.barrier();
        let next = block + (stages - 1);
        b.when(is_first & on_time.get() & next.below(&blocks), || fetch(next));
    });
    run(Hopper::AwaitProducts(0), &[]);

    // A lost device would leave nothing to fall back on, so a known-answer check gets a wrong answer instead.
    let is_valid = if cx.can.on_trial { on_time.get() } else { b.bool(true) };
    b.when(!on_time.get() & b.bool(!cx.can.on_trial), || drop(run(Hopper::Abort, &[])));
    let fragments = (0..columns / 8).map(|at| sums.load(b.u32(at), 4)).collect();
    drain(Mma { unit: Unit::Ampere, dtype }, memory, &[fragments], |row, column, quad| {
        let quad: Vec<Val<'b>> = quad.iter().map(|&sum| is_valid.select(sum, f32::NAN)).collect();
        let row = top + b.thread() / 32 * Mma::ROWS + row;
        product.finish(cx, (batch * &product.m, b.u32(0)), row, side + column, &quad);
    });
    Grid { name: "matmul", threads: THREADS, groups }
}
