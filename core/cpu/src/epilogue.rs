//! The epilogue of kernels that hold their results in vector registers.
//!
//! Its usual beginning is applied right there: a scale, a bias, a residual, a clamp, a hard swish or a leaky ReLU, the
//! gradient of a ReLU, and a last residual. If nothing is left but a function such as SiLU, tiles go straight to the
//! output; otherwise they go to scratch memory, and the interpreter does the rest while they are in cache.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use tensorweft_compiler::{BufferId, Expr, Kernel, Term};
use tensorweft_graph::{DType, MapOp, Result, Sizes};

use crate::context::{Context, Shared, chunks};
use crate::interpreter::{Registers, Sink, Tile};
use crate::math::Function;
use crate::simd::Simd;
use crate::strided::Strided;

pub struct Epilogue {
    factor: Option<(BufferId, Strided)>,
    /// Row-major matrices to add, in order; a bias is one whose rows coincide.
    addends: Vec<(BufferId, Strided)>,
    low: Option<f32>,
    high: Option<f32>,
    swish: Option<Swish>,
    /// A matrix that lets through the values at which it is positive.
    gate: Option<(BufferId, Strided)>,
    /// The factors of the negative values.
    slopes: Option<Slopes>,
    /// A matrix to add after all that.
    last_addend: Option<(BufferId, Strided)>,
    /// What is then applied to the output in place.
    function: Option<Function>,
    rest: Sink,
    /// The output's row stride, if nothing is left to do but store.
    direct: Option<usize>,
}

const MAX_ADDENDS: usize = 2;
/// The most columns for which one slope is spelled out as a row.
const MOST_ALIKE: usize = 1 << 14;

enum Slopes {
    Matrix(BufferId, Strided),
    /// One number, for each column.
    Alike(Vec<f32>),
}

/// `x · clamp(x · slope + offset, low, high)`.
#[derive(Clone, Copy)]
struct Swish {
    slope: f32,
    offset: f32,
    low: f32,
    high: f32,
}

impl Epilogue {
    pub fn new(kernel: &Kernel, sizes: &Sizes) -> Result<Self> {
        let expr = &kernel.epilogue;
        let (mut addends, mut low, mut high) = (Vec::new(), None, None);
        let mut current = expr.nodes.iter().position(|node| node.term == Term::Result).expect("it has a result");
        let matrix = |term: &Term| {
            let Term::Load(access) = term else { return None };
            Some((
                access.buffer,
                Strided::new(&access.view, sizes).ok().filter(|view| view.row_major_stride().is_some())?,
            ))
        };
        let mut factor = None;
        if let Some((next, MapOp::Mul, other)) = only_use(expr, current)
            && let Some(found) = matrix(other).filter(|(_, view)| view.row_stride() == Some(0))
        {
            (current, factor) = (next, Some(found));
        }
        while let Some((next, op, other)) = only_use(expr, current) {
            match (op, other) {
                (MapOp::Add, _) if addends.len() < MAX_ADDENDS && low.or(high).is_none() => match matrix(other) {
                    Some(found) => addends.push(found),
                    None => break,
                },
                (MapOp::Max, _) if low.or(high).is_none() && number(other).is_some() => low = number(other),
                (MapOp::Min, _) if high.is_none() && number(other).is_some() => high = number(other),
                _ => break,
            }
            current = next;
        }
        let (mut swish, mut slopes, mut gate, mut last_addend) = (None, None, None, None);
        if let Some((next, found)) = swish_of(expr, current) {
            (current, swish) = (next, Some(found));
        }
        let columns = Strided::new(&kernel.output.view, sizes)?.columns;
        if let Some((next, slope)) = leak_of(expr, current)
            && let slope = &expr.nodes[slope].term
            && let Some(found) = (matrix(slope).map(|(buffer, view)| Slopes::Matrix(buffer, view)))
                .or_else(|| Some(Slopes::Alike(vec![number(slope).filter(|_| columns <= MOST_ALIKE)?; columns])))
        {
            (current, slopes) = (next, Some(found));
        }
        if let Some((next, load)) = gate_of(expr, current)
            && let Some(found) = matrix(load)
        {
            (current, gate) = (next, Some(found));
        }
        if let Some((next, MapOp::Add, other)) = only_use(expr, current)
            && let Some(found) = matrix(other)
        {
            (current, last_addend) = (next, Some(found));
        }
        let mut function = None;
        if let Some((next, found)) = function_of(expr, current)
            && next == expr.nodes.len() - 1
            && Strided::new(&kernel.output.view, sizes)?.row_major_stride().is_some()
        {
            (current, function) = (next, Some(found));
        }
        let rest = Sink::new(&expr.resumed_from(current), &kernel.output.view, sizes)?;
        let direct = rest.view.row_major_stride().filter(|_| current == expr.nodes.len() - 1);
        debug_assert_eq!(expr.nodes[current].dtype, DType::F32);
        Ok(Self { factor, addends, low, high, swish, gate, slopes, last_addend, function, rest, direct })
    }

    /// The scratch floats that [`Epilogue::produce`] needs for a tile of `len` positions.
    pub fn scratch_len(&self, len: usize) -> usize {
        if self.direct.is_some() { 0 } else { len }
    }

    /// Has `compute` fill `tile`, and completes it. No two tasks of a kernel may produce the same position.
    pub fn produce<S: Simd>(
        &self,
        context: &Context<S>,
        tile: &Tile,
        scratch: &mut [f32],
        registers: &mut Registers,
        compute: impl FnOnce(&Target),
    ) {
        let (rows, columns) = (tile.rows.len(), tile.columns.len());
        let window = |whole: Shared<f32>, view: &Strided| {
            let stride = view.row_major_stride().expect("it was chosen for this");
            let start = view.at(tile.rows.start, tile.columns.start) as usize;
            (whole.part(start, (rows - 1) * stride + columns).as_ptr(), stride)
        };
        let mut target = match self.direct {
            Some(_) => Target::at(window(context.output(), &self.rest.view), rows, columns),
            None => Target::plain(scratch, rows, columns, columns),
        };
        if self.rest.formula.dtype() == DType::F32 && self.rest.view.row_major_stride().is_some() && !context.cached[0]
        {
            target.destination = Some(window(context.output(), &self.rest.view));
        }
        let read = |buffer: BufferId, view: &Strided| {
            let (start, stride) = window(Shared::read_only(context.read(buffer)), view);
            (start.cast_const(), stride)
        };
        [target.addends[0], target.addends[1], target.gate, target.last_addend] =
            [self.addends.first(), self.addends.get(1), self.gate.as_ref(), self.last_addend.as_ref()]
                .map(|matrix| matrix.map(|(buffer, view)| read(*buffer, view)));
        target.factor = self.factor.as_ref().map(|(buffer, view)| read(*buffer, view));
        target.slopes = self.slopes.as_ref().map(|slopes| match slopes {
            Slopes::Matrix(buffer, view) => read(*buffer, view),
            Slopes::Alike(row) => (row[tile.columns.clone()].as_ptr(), 0),
        });
        let matrices = target.addends.into_iter().chain([target.gate, target.last_addend]);
        target.residual = matrices.flatten().find(|&(_, stride)| stride > 0);
        target.goes_on = self.swish.is_some() || target.slopes.or(target.gate).or(target.last_addend).is_some();
        (target.low, target.high, target.swish) = (self.low, self.high, self.swish);
        compute(&target);
        if let Some((function, stride)) = self.function.zip(self.direct) {
            let (count, len) = if stride == columns { (1, tile.len()) } else { (rows, columns) };
            let first = self.rest.view.at(tile.rows.start, tile.columns.start) as usize;
            for start in (0..count).map(|row| first + row * stride) {
                // SAFETY: the tile is this task's, and the target is done with it.
                function.map(context.simd, None, unsafe { context.output().part(start, len).as_mut_slice() });
            }
        }
        if self.direct.is_none() {
            self.rest.store(context, tile, &scratch[..tile.len()], registers);
        }
    }
}

/// The one node that reads node `value`, if it is a binary map with something else: its position, op and other operand.
pub fn only_use(expr: &Expr, value: usize) -> Option<(usize, MapOp, &Term)> {
    let mut users = expr.nodes.iter().enumerate().filter(|(_, node)| node.term.operands().contains(&value));
    let (Some((position, node)), None) = (users.next(), users.next()) else { return None };
    match &node.term {
        Term::Map(op, operands) => {
            operands.iter().find(|&&other| other != value).map(|&other| (position, *op, &expr.nodes[other].term))
        }
        _ => None,
    }
}

fn number(term: &Term) -> Option<f32> {
    let Term::Literal(bits) = term else { return None };
    Some(f32::from_bits(*bits as u32)).filter(|number| !number.is_nan())
}

/// The position of a function of node `value` alone, if that is its one use.
fn function_of(expr: &Expr, value: usize) -> Option<(usize, Function)> {
    let users = |used: usize| (0..expr.nodes.len()).filter(move |&at| expr.nodes[at].term.operands().contains(&used));
    let op_of = |at: usize| if let Term::Map(op, _) = expr.nodes[at].term { Some(op) } else { None };
    match users(value).collect::<Vec<_>>()[..] {
        [user] => Some((user, Function::of(op_of(user)?)?)),
        [gate, product] if [gate, product].map(op_of) == [MapOp::Sigmoid, MapOp::Mul].map(Some) => {
            users(gate).eq([product]).then_some((product, Function::Silu))
        }
        _ => None,
    }
}

/// The position and form of a hard swish, if that is the one use of node `value`.
fn swish_of(expr: &Expr, value: usize) -> Option<(usize, Swish)> {
    let users: Vec<usize> =
        (0..expr.nodes.len()).filter(|&at| expr.nodes[at].term.operands().contains(&value)).collect();
    let [mut current, product] = users[..] else { return None };
    let Term::Map(MapOp::Mul, factors) = &expr.nodes[current].term else { return None };
    let slope = number(&expr.nodes[*factors.iter().find(|&&other| other != value)?].term)?;
    let mut then = |wanted: MapOp| {
        let (next, _, other) = only_use(expr, current).filter(|found| found.1 == wanted)?;
        current = next;
        number(other)
    };
    let swish = Swish { slope, offset: then(MapOp::Add)?, low: then(MapOp::Max)?, high: then(MapOp::Min)? };
    matches!(only_use(expr, current), Some((next, MapOp::Mul, _)) if next == product).then_some((product, swish))
}

/// The positions of a leaky ReLU, by `value < 0` or `0 < value`, and of its slope, if that is the one use of node `value`.
pub fn leak_of(expr: &Expr, value: usize) -> Option<(usize, usize)> {
    let users = |used: usize| (0..expr.nodes.len()).filter(move |&at| expr.nodes[at].term.operands().contains(&used));
    let [_, _, choice] = users(value).collect::<Vec<_>>()[..] else { return None };
    let term = |at: usize| &expr.nodes[at].term;
    let (Term::Map(MapOp::Select, _), &[test, yes, no]) = (term(choice), term(choice).operands()) else {
        return None;
    };
    let (product, other, tested) = if yes == value { (no, yes, 1) } else { (yes, no, 0) };
    let (Term::Map(MapOp::Less, sides), Term::Map(MapOp::Mul, factors)) = (term(test), term(product)) else {
        return None;
    };
    let [scaled, slope] = if factors[0] == value { [factors[0], factors[1]] } else { [factors[1], factors[0]] };
    let plain = [other, scaled, sides[tested]] == [value; 3] && *term(sides[1 - tested]) == Term::Literal(0);
    (plain && users(test).chain(users(product)).count() == 2).then_some((choice, slope))
}

/// The position of `0 < load ? value : 0` and its load, if that is the one use of node `value`.
fn gate_of(expr: &Expr, value: usize) -> Option<(usize, &Term)> {
    let (position, MapOp::Select, Term::Map(MapOp::Less, sides)) = only_use(expr, value)? else { return None };
    let chosen = expr.nodes[position].term.operands();
    let term = |at: usize| &expr.nodes[at].term;
    let plain = chosen[1] == value
        && expr.nodes[sides[1]].dtype == DType::F32
        && [chosen[2], sides[0]].map(term) == [&Term::Literal(0); 2];
    plain.then(|| (position, term(sides[1])))
}

/// A matrix that a kernel is to fill, and what to do to each value on the way. All its pointers are valid for `rows`
/// by `columns`.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    start: *mut f32,
    stride: usize,
    /// For prefetching: where the values end up, unless that is in cache, and a matrix that is read on the way.
    destination: Option<(*mut f32, usize)>,
    residual: Option<(*const f32, usize)>,
    pub rows: usize,
    pub columns: usize,
    factor: Option<(*const f32, usize)>,
    addends: [Option<(*const f32, usize)>; MAX_ADDENDS],
    low: Option<f32>,
    high: Option<f32>,
    /// Whether there is any of the rest.
    goes_on: bool,
    swish: Option<Swish>,
    slopes: Option<(*const f32, usize)>,
    gate: Option<(*const f32, usize)>,
    last_addend: Option<(*const f32, usize)>,
    borrow: PhantomData<&'a mut [f32]>,
}

impl<'a> Target<'a> {
    /// Values are stored as they are.
    pub fn plain(matrix: &'a mut [f32], rows: usize, columns: usize, stride: usize) -> Self {
        assert!(columns <= stride && rows * stride <= matrix.len());
        Self::at((matrix.as_mut_ptr(), stride), rows, columns)
    }

    /// Likewise, in a matrix whose other columns other threads fill.
    ///
    /// # Safety
    /// Nothing else touches these columns while the target lives.
    pub unsafe fn columns_of(matrix: Shared<'a, f32>, rows: usize, columns: Range<usize>, stride: usize) -> Self {
        assert!(columns.end <= stride);
        let start = matrix.part(0, rows * stride).as_ptr().wrapping_add(columns.start);
        Self::at((start, stride), rows, columns.len())
    }

    fn at((start, stride): (*mut f32, usize), rows: usize, columns: usize) -> Self {
        Self {
            start,
            stride,
            destination: None,
            residual: None,
            rows,
            columns,
            factor: None,
            addends: [None; MAX_ADDENDS],
            low: None,
            high: None,
            goes_on: false,
            swish: None,
            slopes: None,
            gate: None,
            last_addend: None,
            borrow: PhantomData,
        }
    }

    /// Values are multiplied and then added to, by column.
    pub fn scaled(self, factors: &'a [f32], addends: &'a [f32]) -> Self {
        assert!(self.columns <= factors.len().min(addends.len()));
        Self { factor: Some((factors.as_ptr(), 0)), addends: [Some((addends.as_ptr(), 0)), None], ..self }
    }

    /// Values are added to those that are there. K must be short enough for one slice.
    pub fn added_to(self) -> Self {
        Self { addends: [Some((self.start.cast_const(), self.stride)), None], ..self }
    }

    /// The same matrix, for partial sums, before the last slice of K.
    pub fn partial(&self) -> Self {
        Self { destination: self.destination, ..Self::at((self.start, self.stride), self.rows, self.columns) }
    }

    /// Completes and stores the whole matrix, from `acc` whose rows are `stride` apart.
    pub fn fill<S: Simd>(&self, simd: S, acc: &[f32], stride: usize) {
        simd.run(
            #[inline(always)]
            || {
                for row in 0..self.rows {
                    let acc = &acc[row * stride..][..self.columns];
                    let mut column = 0;
                    while let Some(pair) = acc.get(column..column + 2 * S::LANES) {
                        let pair = [[simd.read(pair), simd.read(&pair[S::LANES..])]];
                        // SAFETY: the row is one of the matrix's, and `acc` is as long as it is.
                        unsafe { self.store(simd, pair, [row, column], S::LANES, false) };
                        column += 2 * S::LANES;
                    }
                    for lanes in chunks(column..self.columns, S::LANES) {
                        // SAFETY: as above.
                        unsafe {
                            self.store(simd, [[simd.read(&acc[lanes.clone()])]], [row, lanes.start], lanes.len(), false)
                        };
                    }
                }
            },
        );
    }

    /// Prefetches the memory of a block, and of its residual.
    #[inline(always)]
    pub fn prefetch<S: Simd, const M: usize, const V: usize>(&self, simd: S, at: [usize; 2]) {
        macro_rules! each_line {
            ($prefetch:ident, $start:expr, $stride:expr) => {
                let (mut row, stride) = ($start.wrapping_add(at[0] * $stride + at[1]), $stride);
                for _ in 0..M {
                    for line in 0..(V * S::LANES).div_ceil(16) {
                        simd.$prefetch(row.wrapping_add(line * 16));
                    }
                    row = row.wrapping_add(stride);
                }
            };
        }
        let Some((start, stride)) = self.destination else { return };
        each_line!(prefetch_to_write, start, stride);
        if let Some((start, stride)) = self.residual {
            each_line!(prefetch, start, stride);
        }
    }

    /// Completes and stores `M` rows of `V` vectors at `[row, column]`, of which the last has `last` lanes.
    /// With `accumulate`, what is there is added first.
    ///
    /// # Safety
    /// The block lies within `rows` by `columns`.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const M: usize, const V: usize>(
        &self,
        simd: S,
        mut acc: [[S::Vector; V]; M],
        at: [usize; 2],
        last: usize,
        accumulate: bool,
    ) {
        macro_rules! each {
            (|$sum:ident| $value:expr) => {
                for $sum in acc.as_flattened_mut() {
                    *$sum = $value;
                }
            };
            (|$sum:ident, $place:ident in $matrix:expr, $lanes:ident| $body:expr) => {
                let (start, stride) = $matrix;
                let mut row = start.wrapping_add(at[0] * stride + at[1]);
                for acc in &mut acc {
                    for (vector, $sum) in acc.iter_mut().enumerate() {
                        let ($place, $lanes) =
                            (row.add(vector * S::LANES), if vector + 1 == V { last } else { S::LANES });
                        $body;
                    }
                    row = row.wrapping_add(stride);
                }
            };
        }
        // SAFETY: the caller keeps the block within the matrix, for which every pointer is valid.
        unsafe {
            if accumulate {
                each!(|sum, place in (self.start, self.stride), lanes| *sum = simd.add(*sum, simd.load(place, lanes)));
            }
            if let Some((row, _)) = self.factor {
                each!(|sum, place in (row, 0), lanes| *sum = simd.mul(*sum, simd.load(place, lanes)));
            }
            for addend in &self.addends {
                let Some(addend) = *addend else { break };
                each!(|sum, place in addend, lanes| *sum = simd.add(*sum, simd.load(place, lanes)));
            }
            if let Some(low) = self.low {
                each!(|sum| simd.max(simd.splat(low), *sum));
            }
            if let Some(high) = self.high {
                each!(|sum| simd.min(simd.splat(high), *sum));
            }
            if self.goes_on {
                if let Some(Swish { slope, offset, low, high }) = self.swish {
                    each!(|sum| {
                        let line = simd.add(simd.mul(*sum, simd.splat(slope)), simd.splat(offset));
                        simd.mul(*sum, simd.min(simd.splat(high), simd.max(simd.splat(low), line)))
                    });
                }
                if let Some(slopes) = self.slopes {
                    each!(|sum, place in slopes, lanes| *sum = simd.if_less(*sum, simd.splat(0.0), simd.mul(*sum, simd.load(place, lanes)), *sum));
                }
                if let Some(gate) = self.gate {
                    each!(|sum, place in gate, lanes| *sum = simd.gated(simd.load(place, lanes), *sum));
                }
                if let Some(addend) = self.last_addend {
                    each!(|sum, place in addend, lanes| *sum = simd.add(*sum, simd.load(place, lanes)));
                }
            }
            each!(|sum, place in (self.start, self.stride), lanes| simd.store(place, *sum, lanes));
        }
    }
}
