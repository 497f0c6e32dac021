//! Evaluates fused expressions a block at a time: each node is one tight, vectorised loop over a register that fits
//! the first-level cache, so the cost of interpreting is spread over hundreds of elements. Quick nodes share a loop.
//!
//! Values are *narrow* (f32, and f16, bf16 and bool held as f32) or *wide* (integers extended to 64 bits, and f64).

mod chain;
mod gather;
mod integer;
mod load;
mod narrow;
mod prefetch;
mod sink;
mod translate;
mod wide;

use std::ops::Range;

use arrayvec::ArrayVec;
pub use gather::Table;
pub use integer::{Integer, compare};
pub use load::{contiguous, copy_in};
pub use sink::Sink;
use tensorweft_compiler::{BufferId, Expr, MAX_EXPR_NODES};
use tensorweft_graph::{DType, MapOp, Result, Scalar, Sizes};
pub use wide::{from_word, to_word, wrapper};

use self::prefetch::Prefetcher;
use self::translate::{Instruction, Operation, translate};
use crate::context::{Context, Floats, chunks};
use crate::simd::Simd;
use crate::strided::Strided;

/// Elements in a register.
pub const BLOCK: usize = 1024;

/// The rows of a tile in which an operand is transposed: one cache line of each of its columns.
pub const BAND: usize = 16;

pub fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::Bool)
}

/// A rectangle of positions. Its values are always held densely, row after row.
#[derive(Clone, Debug)]
pub struct Tile {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Tile {
    pub fn len(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    /// The tile in order, in pieces that fit a register.
    fn blocks(&self) -> impl Iterator<Item = Tile> {
        let (width, Tile { rows, columns }) = (self.columns.len(), self.clone());
        Self::covering(0..self.len(), width).map(move |piece| Tile {
            rows: rows.start + piece.rows.start..rows.start + piece.rows.end,
            columns: columns.start + piece.columns.start..columns.start + piece.columns.end,
        })
    }

    /// The tile in pieces of [`BAND`] rows that fit a register, down one strip of columns after another.
    pub fn bands(&self) -> impl Iterator<Item = Tile> + use<> {
        let rows = self.rows.clone();
        let width = BLOCK / rows.len().clamp(1, BAND).next_power_of_two();
        let height = (BLOCK / self.columns.len().clamp(1, width) / BAND).max(1) * BAND;
        let strip = move |columns: Range<usize>| {
            chunks(rows.clone(), height).map(move |rows| Tile { rows, columns: columns.clone() })
        };
        chunks(self.columns.clone(), width).flat_map(strip)
    }

    /// Register-sized tiles that cover, in order, the row-major `positions` of a matrix with `width` columns.
    pub fn covering(positions: Range<usize>, width: usize) -> impl Iterator<Item = Tile> {
        Self::covering_with(BLOCK, positions, width)
    }

    /// Likewise, with tiles of up to `most` positions.
    pub fn covering_with(most: usize, mut positions: Range<usize>, width: usize) -> impl Iterator<Item = Tile> {
        std::iter::from_fn(move || {
            let room = Some(positions.len().min(most)).filter(|&room| room > 0)?;
            let (row, column) = (positions.start / width, positions.start % width);
            let tile = match column == 0 && room >= width {
                true => Tile { rows: row..row + room / width, columns: 0..width },
                false => Tile { rows: row..row + 1, columns: column..width.min(column + room) },
            };
            positions.start += tile.len();
            Some(tile)
        })
    }
}

#[derive(Clone, Copy)]
pub enum Values<'a> {
    Narrow(&'a [f32]),
    Wide(&'a [u64]),
}

impl<'a> Values<'a> {
    fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::Narrow(values) => Self::Narrow(&values[range]),
            Self::Wide(words) => Self::Wide(&words[range]),
        }
    }

    pub fn narrow(self) -> &'a [f32] {
        let Self::Narrow(values) = self else { unreachable!("the dtype is narrow") };
        values
    }

    pub fn wide(self) -> &'a [u64] {
        let Self::Wide(words) = self else { unreachable!("the dtype is wide") };
        words
    }

    #[inline]
    pub fn get(self, dtype: DType, index: usize) -> Scalar {
        match self {
            Self::Narrow(values) if dtype == DType::Bool => (values[index] != 0.0).into(),
            Self::Narrow(values) => values[index].into(),
            Self::Wide(words) => from_word(dtype, words[index]),
        }
    }
}

/// Where the values of a tile go, in order.
type Pieces<'a, 'b> = &'a mut dyn Iterator<Item = &'b mut [f32]>;

/// Where the last node's values go instead of its register.
enum Destination<'a, 'b, 'c> {
    Register,
    Narrow(Pieces<'b, 'c>),
    /// Only if [`Formula::ends_in_map`].
    Wide(&'a mut [u64]),
}

/// The register that a node fills.
enum Register<'a> {
    Narrow(&'a mut [f32]),
    Wide(&'a mut [u64]),
}

impl<'a> Register<'a> {
    #[inline]
    fn set(&mut self, dtype: DType, index: usize, value: Scalar) {
        match self {
            Self::Narrow(values) => values[index] = value.as_f64() as f32,
            Self::Wide(words) => words[index] = to_word(dtype, value),
        }
    }

    fn filled(self) -> Values<'a> {
        match self {
            Self::Narrow(values) => Values::Narrow(values),
            Self::Wide(words) => Values::Wide(words),
        }
    }
}

#[derive(Default)]
pub struct Registers {
    narrow: Floats,
    wide: Vec<u64>,
    /// The formula that last filled them in this task, and its rows and columns. Its literals, and what it loads that is
    /// the same in each row, are still there.
    primed: Option<(usize, usize, Range<usize>)>,
}

impl Registers {
    /// Called between tasks, since buffers change then.
    pub fn forget(&mut self) {
        self.primed = None;
    }
}

/// An expression with its sizes filled in.
pub struct Formula {
    nodes: Vec<Instruction>,
    wide_nodes: usize,
    /// The nodes that go over a whole block, and the working memory of the largest chain.
    passes: usize,
    room: usize,
    /// What it reads row after row, and the size of an element of each.
    streams: Vec<(BufferId, Strided, usize)>,
}

impl Formula {
    pub fn new(expr: &Expr, sizes: &Sizes) -> Result<Self> {
        translate(expr, sizes, false).map(Self::of)
    }

    fn of(nodes: Vec<Instruction>) -> Self {
        let stream = |node: &Instruction| match &node.operation {
            Operation::Load(buffer, view) if Prefetcher::suits(view) => {
                Some((*buffer, view.clone(), node.dtype.size()))
            }
            _ => None,
        };

        let room = |node: &Instruction| if let Operation::Chain(chain) = &node.operation { chain.room() } else { 0 };
        let passes = nodes.iter().filter(|node| node.is_pass()).count();
        Self {
            passes,
            room: nodes.iter().map(room).max().unwrap_or(0),
            wide_nodes: nodes.iter().filter(|node| !node.narrow).count(),
            // The processor's own prefetching keeps up with a single pass.
            streams: nodes.iter().filter_map(stream).filter(|_| passes > 1).collect(),
            nodes,
        }
    }

    pub fn dtype(&self) -> DType {
        self.nodes[self.nodes.len() - 1].dtype
    }

    fn ends_in_map(&self) -> bool {
        matches!(self.nodes[self.nodes.len() - 1].operation, Operation::Map(..))
    }

    /// Whether it is one pass over single numbers, and over one row of operands that are read where they lie.
    fn needs_no_register(&self) -> bool {
        let (last, earlier) = self.nodes.split_last().expect("it has a node");
        let lies_ready = |node: &Instruction| match &node.operation {
            Operation::Load(_, view) if view.column_stride == 1 && view.row_count() == 1 => {
                node.dtype == DType::F32 || node.dtype.size() == 8
            }
            operation => node.single || matches!(operation, Operation::Chained),
        };
        last.is_pass() && earlier.iter().all(lies_ready)
    }

    /// Whether it loads something that is best read in [`Tile::bands`].
    pub fn is_transposed(&self) -> bool {
        self.nodes.iter().any(|node| matches!(&node.operation, Operation::Load(_, view) if view.is_transposed()))
    }

    /// The work for one element, as [`Context::for_ranges`] counts it.
    pub fn cost(&self) -> usize {
        self.nodes.len() + 4 * self.wide_nodes
    }

    /// The values over a tile of at most [`BLOCK`] positions, given the work's `results` there if it is an epilogue.
    pub fn evaluate<'a, S: Simd>(
        &self,
        context: &Context<'a, S>,
        tile: &Tile,
        results: Option<Values<'a>>,
        registers: &'a mut Registers,
    ) -> Values<'a> {
        self.evaluate_in(context, tile, results, registers, Destination::Register)
    }

    /// Values that go to narrow pieces are not returned.
    fn evaluate_in<'a, S: Simd>(
        &self,
        context: &Context<'a, S>,
        tile: &Tile,
        results: Option<Values<'a>>,
        registers: &'a mut Registers,
        destination: Destination<'a, '_, '_>,
    ) -> Values<'a> {
        let (mut out, mut wide_out) = match destination {
            Destination::Register => (None, None),
            Destination::Narrow(pieces) => (Some(pieces), None),
            Destination::Wide(words) => (None, Some(words)),
        };
        let (simd, corner) = (context.simd, Tile { rows: 0..1, columns: 0..1 });
        let edge = Tile { rows: tile.rows.clone(), columns: 0..1 };
        // Registers are a cache line further apart than they need be, so that they do not share sets.
        let pitch = BLOCK + 16;
        let [narrow, room] = registers.narrow.take([(self.nodes.len() - self.wide_nodes) * pitch, self.room]);
        registers.wide.resize(registers.wide.len().max(self.wide_nodes * pitch), 0);
        let (mut narrow, mut wide) = (narrow.chunks_exact_mut(pitch), registers.wide.chunks_exact_mut(pitch));
        let mut values = ArrayVec::<Values, MAX_EXPR_NODES>::new();
        let key = (self.nodes.as_ptr().addr(), tile.rows.len(), tile.columns.clone());
        let primed =
            registers.primed.as_ref().is_some_and(|last| last.0 == key.0 && last.1 >= key.1 && last.2 == key.2);
        let has_literals =
            registers.primed.as_ref().is_some_and(|last| last.0 == key.0 && last.1 * last.2.len() >= tile.len());
        if !primed {
            registers.primed = Some(key);
        }
        let streams =
            self.streams.iter().map(|(buffer, view, size)| (context.read::<u8>(*buffer).as_ptr(), view, *size));
        let mut prefetcher = Prefetcher::new(streams, tile, self.passes);
        for node @ Instruction { dtype, operation, .. } in &self.nodes {
            if let Operation::Chained = operation {
                values.push(Values::Narrow(&[]));
                continue;
            }
            let tile = if node.single {
                &corner
            } else if node.by_row || (node.is_chained_column && tile.rows.len() == 1) {
                &edge
            } else {
                tile
            };
            let is_last = values.len() + 1 == self.nodes.len();
            // A tile is larger only if no register is used.
            let len = tile.len().min(BLOCK);
            let register = match node.narrow {
                true => narrow.next().map(|register| Register::Narrow(&mut register[..len])),
                false => wide_out.take_if(|_| is_last).or_else(|| Some(&mut wide.next()?[..len])).map(Register::Wide),
            };
            let mut register = register.expect("there is a register for each step");
            if node.is_pass() {
                prefetcher.advance(simd);
            }
            let mut out = out.take_if(|_| is_last);
            let value = match operation {
                Operation::Literal(_) if has_literals => register.filled(),
                Operation::Load(_, view)
                    if primed && view.row_stride() == Some(0) && load::contiguous(view, tile).is_none() =>
                {
                    register.filled()
                }
                Operation::Result => match (results.expect("an epilogue has results"), dtype) {
                    (acc, DType::F16 | DType::BF16) => apply(simd, MapOp::Cast(*dtype), [*dtype; 2], &[acc], register),
                    (results, _) => results,
                },
                Operation::Load(buffer, view) => load::load(context, *buffer, view, *dtype, tile, register),
                Operation::Literal(value) => {
                    match &mut register {
                        Register::Narrow(out) => simd.run(|| out.fill(value.as_f64() as f32)),
                        Register::Wide(out) => simd.run(|| out.fill(to_word(*dtype, *value))),
                    }
                    register.filled()
                }
                Operation::Index(view) if primed && view.row_stride() == Some(0) => register.filled(),
                Operation::Index(view) => load::index(simd, view, tile, register),
                Operation::Same(earlier) => values[*earlier],
                Operation::Chained => unreachable!("its chain does it"),
                Operation::Chain(chain) => {
                    let Register::Narrow(floats) = register else { unreachable!("a chain is narrow") };
                    match out.take() {
                        Some(pieces) => chain.run(simd, &values, room, tile.len(), pieces),
                        None => chain.run(simd, &values, room, tile.len(), &mut std::iter::once(&mut *floats)),
                    }
                    Values::Narrow(floats)
                }
                Operation::Map(op, operands) => {
                    let last = operands.len() - 1;
                    let args = [0, 1, 2].map(|arg| values[operands[arg.min(last)]]);
                    let dtypes = [self.nodes[operands[last]].dtype, *dtype];
                    match out.take() {
                        None => apply(simd, *op, dtypes, &args[..=last], register),
                        Some(pieces) => {
                            for (range, piece) in placed(pieces) {
                                apply(
                                    simd,
                                    *op,
                                    dtypes,
                                    &args.map(|arg| arg.part(range.clone()))[..=last],
                                    Register::Narrow(piece),
                                );
                            }
                            register.filled()
                        }
                    }
                }
                Operation::Gather { buffer, base, index, stride, len } => {
                    let table = Table { bytes: context.read(*buffer), dtype: *dtype, stride: *stride, len: *len };
                    table.gather(simd, base, values[*index].wide(), tile, register)
                }
            };
            out.into_iter().flat_map(placed).for_each(|(range, piece)| piece.copy_from_slice(&value.narrow()[range]));
            values.push(value);
        }
        values[self.nodes.len() - 1]
    }

    /// The values of a row, if they need only be read where they lie.
    #[inline]
    pub fn row<'a, S>(&self, context: &Context<'a, S>, row: usize) -> Option<&'a [f32]> {
        match &self.nodes[..] {
            [Instruction { dtype: DType::F32, operation: Operation::Load(buffer, view), .. }]
                if view.column_stride == 1 && view.columns > 0 =>
            {
                Some(&context.read(*buffer)[view.at(row, 0) as usize..][..view.columns])
            }
            _ => None,
        }
    }

    /// A tile's values from its first on, and the distance between its rows, if they need only be read where they lie.
    pub fn matrix<'a, S>(&self, context: &Context<'a, S>, tile: &Tile) -> Option<(&'a [f32], usize)> {
        let [Instruction { dtype: DType::F32, operation: Operation::Load(buffer, view), .. }] = &self.nodes[..] else {
            return None;
        };
        let (count, start, stride) = view.runs(tile.rows.clone(), tile.columns.start).next()?;
        let is_plain = view.column_stride == 1 && count == tile.rows.len() && stride > 0;
        is_plain.then(|| (&context.read(*buffer)[start as usize..], stride as usize))
    }

    /// Fills `out` with the narrow values of whole `rows`, which are `width` long.
    pub fn fill_rows<S: Simd>(
        &self,
        context: &Context<S>,
        rows: Range<usize>,
        width: usize,
        out: &mut [f32],
        registers: &mut Registers,
    ) {
        if rows.len() == 1 || !self.is_transposed() {
            return self.fill(context, rows.start * width, width, out, registers);
        }
        for tile in (Tile { rows: rows.clone(), columns: 0..width }).bands() {
            let out_rows = out.chunks_exact_mut(width).skip(tile.rows.start - rows.start).take(tile.rows.len());
            let mut pieces = out_rows.map(|row| &mut row[tile.columns.clone()]);
            self.evaluate_in(context, &tile, None, registers, Destination::Narrow(&mut pieces));
        }
    }

    /// Fills `out` with the narrow values at row-major positions from `start`, in a matrix of `width` columns.
    pub fn fill<S: Simd>(
        &self,
        context: &Context<S>,
        start: usize,
        width: usize,
        out: &mut [f32],
        registers: &mut Registers,
    ) {
        let mut done = 0;
        for tile in Tile::covering(start..start + out.len(), width) {
            self.evaluate_in(
                context,
                &tile,
                None,
                registers,
                Destination::Narrow(&mut std::iter::once(&mut out[done..][..tile.len()])),
            );
            done += tile.len();
        }
    }
}

/// Each piece with the positions that it holds.
fn placed<'a>(pieces: Pieces<'_, 'a>) -> impl Iterator<Item = (Range<usize>, &'a mut [f32])> {
    pieces.scan(0, |done, piece| {
        *done += piece.len();
        Some((*done - piece.len()..*done, piece))
    })
}

/// `dtypes` are those of the last operand and of the result.
fn apply<'a, S: Simd>(simd: S, op: MapOp, dtypes: [DType; 2], args: &[Values], mut out: Register<'a>) -> Values<'a> {
    let done = match &mut out {
        Register::Narrow(out) if is_narrow(dtypes[0]) => narrow::apply(simd, op, dtypes[1], args, out),
        out => wide::apply(simd, op, dtypes, args, out),
    };
    if !done {
        wide::apply_by_definition(op, dtypes, args, &mut out);
    }
    out.filled()
}

#[inline(always)]
pub fn fill<S: Simd, T: Copy, R>(simd: S, [xs, ys]: [&[T]; 2], out: &mut [R], function: impl Fn(T, T) -> R + Copy) {
    simd.run(
        #[inline(always)]
        move || {
            // A copy, whose numbers stay in registers while results are stored.
            let function = function;
            for ((out, &x), &y) in out.iter_mut().zip(xs).zip(ys) {
                *out = function(x, y);
            }
        },
    );
}

/// Replaces with the `exact` result each of `out` whose operands a vectorised formula does not hold for.
#[inline(always)]
fn mend<S: Simd, T: Copy, R>(
    simd: S,
    [xs, ys]: [&[T]; 2],
    out: &mut [R],
    holds: impl Fn(T, T) -> bool,
    exact: impl Fn(T, T) -> R,
) {
    let all_hold = simd.run(
        #[inline(always)]
        || xs.iter().zip(ys).fold(true, |all, (&x, &y)| all & holds(x, y)),
    );
    for ((out, &x), &y) in out.iter_mut().zip(xs).zip(ys).take_while(|_| !all_hold) {
        if !holds(x, y) {
            *out = exact(x, y);
        }
    }
}
