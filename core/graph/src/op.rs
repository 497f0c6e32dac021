//! The closed set of ops: primitives, and the composite ops that have tuned kernels.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Activations, Array, BandMask, BlockFormat, Callee, DType, Dim, Recurrence, ScanLoop, WeightFormat};

/// What a node computes. Nothing broadcasts implicitly: [`Op::Broadcast`] says so.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph's input at this position.
    Input(usize),
    Constant(Array),
    /// A dim as an i64 scalar.
    Size(Dim),
    /// The i64 vector `0, 1, …` of this length.
    Iota(Dim),
    /// An elementwise op over operands of one shape.
    Map(MapOp),
    /// Folds the sorted `axes`, which stay with size 1.
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
    },
    /// The inclusive running fold along the last axis.
    Scan(ReduceOp),
    Reshape(Vec<Dim>),
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Permute(Vec<usize>),
    /// Repeats axes of size 1. The rank stays.
    Broadcast(Vec<Dim>),
    /// Takes `len` positions of one axis, from `start` in steps of `step`.
    Slice {
        axis: usize,
        start: Dim,
        step: i64,
        len: Dim,
    },
    Concat {
        axis: usize,
    },
    /// Operands `data` and `indices`, of one shape but for `axis`; the result has the shape of `indices`.
    /// A negative index counts from the end. An index out of range gives zero.
    Gather {
        axis: usize,
    },
    /// Its operand, whose elements are indices into an axis of `len` positions. A run fails if one is out of range, as a
    /// negative one is unless they may count `from_end`.
    InRange {
        len: Dim,
        from_end: bool,
    },
    /// Writes the second operand into the first, from `start` along `axis`. The first is an input that the caller
    /// gives up, and is changed in place; nothing else may read the part that is written.
    Update {
        axis: usize,
        start: Dim,
    },
    /// Its operand, which differentiation takes for a constant.
    StopGradient,
    Composite(Composite),
    /// One result of a [call](crate::Graph::push_call).
    Call {
        callee: Arc<Callee>,
        result: usize,
    },
}

/// An op with tuned kernels. Its meaning is its decomposition into primitives ([`crate::Graph::decompose`]).
/// Half-precision operands are accumulated in f32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Composite {
    /// `[batch.., m, k] × [batch.., k, n]`.
    MatMul,
    /// Channels-last: `x[n, space.., c]` with `w[o, window.., c / groups]` gives `[n, space.., o]`.
    Conv { window: Window, groups: usize },
    /// Channels-last, over `x[n, space.., c]`. Padding takes no part in the result.
    Pool { op: PoolOp, window: Window },
    /// The gradient of a conv's filter, from its input `x` and the gradient of its result. The positions of that are
    /// cut into `split_k` equal parts, each with its own sum: `[split_k, o, window.., c / groups]`.
    FilterGradient { window: Window, groups: usize, split_k: usize },
    /// The gradient of a pool's input, from that input and the gradient of its result. Of equal greatest elements of a
    /// window the first takes it all. NaN is the greatest, and padding is minus infinity.
    PoolGradient { op: PoolOp, window: Window },
    /// `softmax(scale · q kᵀ + bias) v` for `q[batch.., m, d]`, `k[batch.., n, d]`, `v[batch.., n, e]` and an optional
    /// `bias[batch.., m, n]`. A bias of [`MASKED`] or less replaces its score, even a NaN.
    /// With `zero_nan`, a softmax row that is NaN, as a fully masked one is, counts as zeros. A `band` makes it
    /// causal, or gives it a sliding window. Beside f32 queries, `k` and `v` may be f16, as a KV cache holds them.
    Attention { scale: Real, zero_nan: bool, band: Option<BandMask> },
    /// The gradients of attention's `q`, `k` and `v`, as [several results](crate::Graph::push_with_results). Its
    /// operands are those three, attention's result, the gradient of that, and the optional bias.
    AttentionGradient { scale: Real, zero_nan: bool, band: Option<BandMask> },
    /// Along the last axis.
    Softmax,
    /// Along the last axis, without scale and shift, which are maps.
    Norm { kind: NormKind, epsilon: Real },
    /// `data[a, len, b]` with each of `updates[a, count, b]` put at its i64 of `indices[a, count, b]`, or joined to what
    /// is there. Of those put at one place the last stays. A negative index counts from the end, and an update whose
    /// index is out of range is left out.
    Scatter { join: Option<ReduceOp> },
    /// The i64 positions of the `count` least, or greatest, elements along the last axis, in order. NaN is greater than
    /// any number, and equal elements keep their order.
    TopK { count: Dim, descending: bool },
    /// The elements along the last axis, in the order of a `TopK` of them all.
    Sort { descending: bool },
    /// An RNN, GRU or LSTM over whole sequences, for [`RecurrentOperands`](crate::RecurrentOperands). It has
    /// [several results](crate::Graph::push_with_results): the hidden state after each time step, as
    /// `[time, batch, directions, units]`, and then each final state. One that records a tape has that last.
    Recurrent(Recurrence),
    /// Takes the gradients of a recurrent layer's results back through time, for
    /// [`RecurrentGradientOperands`](crate::RecurrentGradientOperands). Its results are the gradient of the projected
    /// input, and then that of each initial state.
    RecurrentGradient(Recurrence),
    /// One result of a [loop](crate::Graph::push_loop). It has no kernel: the compiler unrolls it.
    ScanLoop { scan: Arc<ScanLoop>, result: usize },
    /// The i64 `[rows, 1]` token that is drawn from each row of f32 `logits[rows, n]`, or -1 if their greatest is not
    /// finite. A row of f32 `settings[rows, 4]` holds the inverse of the temperature, top-k, top-p, and a random number
    /// in (0, 1]. The token is the first at which the running probability, among those that top-k and then top-p keep,
    /// reaches that number. If neither can cut any, tokens are in the order of their ids, and else the likeliest first.
    Sample,
    /// A `gemm` of float `x` with weights that are `(quants - zeros) · scales`, for operands in that order. It is a
    /// matmul of two matrices, or a conv of one group whose weights have 8 bits. `zeros` and `scales` are f32
    /// `[blocks, n]`, with a row for each block of K. For a half `x`, weights may be rounded to its dtype.
    Quantised { gemm: Box<Composite>, format: WeightFormat, activations: Activations },
    /// The f32 `[rows, k]` weights that u8 `[rows, bytes]` hold as blocks.
    Dequantise(BlockFormat),
    /// The exact i32 `gemm` of `x - zero` and `quants - zeros`, for operands `x`, `quants`, `zeros` and `zero`. The
    /// first two are u8 or i8, `zeros` is as above with one block, and `zero` is an f32 scalar. A conv may also be
    /// [depthwise](Composite::is_exact_depthwise).
    Integer { gemm: Box<Composite> },
}

impl Composite {
    /// Whether this is a depthwise conv, for a `filter` of this shape, whose sums of 8-bit products f32 holds exactly.
    pub fn is_exact_depthwise(&self, filter: &[usize]) -> bool {
        let (Self::Conv { groups, window }, [filters, rest @ ..]) = (self, filter) else { return false };
        let taps: usize = window.size.iter().product();
        *groups > 1 && groups == filters && rest.iter().product::<usize>() == taps && taps <= crate::EXACT_K
    }

    /// This GEMM with weights in `format`, and its activations as they are.
    pub fn quantised(self, format: WeightFormat) -> Self {
        Self::Quantised { gemm: Box::new(self), format, activations: Activations::Float }
    }
}

/// An elementwise op. [`MapOp::apply`] defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MapOp {
    Neg,
    Abs,
    Sign,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Erf,
    Sigmoid,
    Gelu,
    GeluTanh,
    IsNan,
    /// Logical on bools and bitwise on integers, as are `And`, `Or` and `Xor`.
    Not,
    Cast(DType),
    /// The same bits as another dtype of their size.
    Bitcast {
        from: DType,
        to: DType,
    },
    Add,
    Sub,
    Mul,
    /// Integers round toward zero, and give zero when divided by zero.
    Div,
    /// Has the sign of the dividend.
    Rem,
    Pow,
    /// NaN wins, here and in `Max`.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// A count outside the type's width shifts every bit out.
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessEqual,
    /// `condition ? yes : no`.
    Select,
    /// `round(x / scale) + zero`, in f32.
    Quantise,
    /// `(x - zero) · scale`, in f32. Its operands are in the same order: `x`, `scale`, `zero`.
    Dequantise,
}

impl MapOp {
    pub fn arity(self) -> usize {
        use MapOp::*;
        match self {
            Select | Quantise | Dequantise => 3,
            Add | Sub | Mul | Div | Rem | Pow | Min | Max => 2,
            And | Or | Xor | ShiftLeft | ShiftRight | Equal | Less | LessEqual => 2,
            _ => 1,
        }
    }

    /// The result's dtype for operands of `dtype` (a select's condition aside), or `None` if the op is not defined.
    pub fn result(self, dtype: DType) -> Option<DType> {
        use MapOp::*;
        match self {
            Bitcast { from, to } => (from == dtype && from.size() == to.size()).then_some(to),
            Select => Some(dtype),
            _ if dtype.is_storage() => None,
            Cast(to) => (!to.is_storage() && !to.is_complex()).then_some(to),
            Quantise | Dequantise => (dtype == DType::F32).then_some(dtype),
            Min | Max => Some(dtype),
            Equal | Less | LessEqual => Some(DType::Bool),
            IsNan => dtype.is_float().then_some(DType::Bool),
            Neg | Abs | Sign | Add | Sub | Mul | Div | Rem | Pow => (dtype != DType::Bool).then_some(dtype),
            Not | And | Or | Xor => (!dtype.is_float()).then_some(dtype),
            ShiftLeft | ShiftRight => dtype.is_integer().then_some(dtype),
            Floor | Ceil | Round | Sqrt | Exp | Log | Sin | Cos | Tanh | Erf | Sigmoid | Gelu | GeluTanh => {
                dtype.is_float().then_some(dtype)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    Sum,
    /// Floats only, and not in a scan.
    Mean,
    Product,
    Min,
    Max,
}

impl ReduceOp {
    /// The op that joins two partial results.
    pub fn combiner(self) -> MapOp {
        match self {
            Self::Sum | Self::Mean => MapOp::Add,
            Self::Product => MapOp::Mul,
            Self::Min => MapOp::Min,
            Self::Max => MapOp::Max,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolOp {
    Max,
    Sum,
}

impl PoolOp {
    pub fn reduction(self) -> ReduceOp {
        match self {
            Self::Max => ReduceOp::Max,
            Self::Sum => ReduceOp::Sum,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NormKind {
    /// `(x - mean) / sqrt(variance + epsilon)`.
    Layer,
    /// `x / sqrt(mean(x²) + epsilon)`.
    Rms,
}

/// The most updates along one line that a GPU's scatter kernel takes.
pub const SCATTER_STEPS: usize = 1 << 15;

/// A bias this low swallows any finite score of attention that is added to it.
pub const MASKED: f32 = -1e30;

/// A sliding window. Every field has one entry a spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Before and after.
    pub pads: Vec<(usize, usize)>,
}

impl Window {
    /// A window with unit steps and no padding.
    pub fn new(size: &[usize]) -> Self {
        let rank = size.len();
        Self { size: size.to_vec(), strides: vec![1; rank], dilations: vec![1; rank], pads: vec![(0, 0); rank] }
    }

    /// The number of positions that the window takes along `axis` of an input of size `input`.
    pub fn positions(&self, axis: usize, input: &Dim) -> Dim {
        let (before, after) = self.pads[axis];
        (input + before + after - self.span(axis)).div_floor(&self.strides[axis].into()) + 1
    }

    /// From the first tap to the last, both included.
    pub fn span(&self, axis: usize) -> Dim {
        (Dim::from(self.size[axis]) - 1) * self.dilations[axis] + 1
    }

    /// The window's own coordinates, in row-major order.
    pub fn taps(&self) -> Vec<Vec<usize>> {
        self.size.iter().fold(vec![Vec::new()], |taps, &size| {
            taps.iter().flat_map(|tap| (0..size).map(move |at| [&tap[..], &[at]].concat())).collect()
        })
    }
}

/// A float attribute that compares by its bits, so that ops can be hashed.
#[derive(Clone, Copy)]
pub struct Real(pub f32);

impl PartialEq for Real {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Real {}

impl Hash for Real {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl fmt::Debug for Real {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Op {
    /// Whether its value is its first operand's, so that it runs nothing.
    pub fn is_mark(&self) -> bool {
        match self {
            Self::Call { callee, .. } => matches!(**callee, Callee::CustomGradient { .. }),
            other => matches!(other, Self::StopGradient | Self::InRange { .. }),
        }
    }

    /// Whether the op only rearranges its one operand, and so folds into an index expression.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::Permute(_) | Self::Broadcast(_) | Self::Slice { .. })
    }

    /// A lower-case name, without attributes.
    pub fn name(&self) -> String {
        let debug = match self {
            Self::Map(op) => format!("{op:?}"),
            Self::Composite(composite) => format!("{composite:?}"),
            Self::Call { callee, .. } => return callee.name().into(),
            other => format!("{other:?}"),
        };
        debug.split([' ', '(']).next().unwrap_or_default().to_lowercase()
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        match self {
            Self::Input(position) => write!(f, " {position}"),
            Self::Constant(array) => write!(f, " {array:?}"),
            Self::Size(dim) => write!(f, " {dim}"),
            Self::Reduce { op, axes } => write!(f, " {op:?} {axes:?}"),
            Self::Scan(op) => write!(f, " {op:?}"),
            Self::Permute(order) => write!(f, " {order:?}"),
            Self::Slice { axis, start, step, .. } => write!(f, " axis={axis} start={start} step={step}"),
            Self::Concat { axis } | Self::Gather { axis } => write!(f, " axis={axis}"),
            Self::Update { axis, start } => write!(f, " axis={axis} start={start}"),
            Self::Composite(Composite::Conv { window, groups } | Composite::FilterGradient { window, groups, .. }) => {
                write!(f, " {window} groups={groups}")
            }
            Self::Composite(Composite::Pool { op, window } | Composite::PoolGradient { op, window }) => {
                write!(f, " {op:?} {window}")
            }
            Self::Composite(
                Composite::Attention { scale, zero_nan, band } | Composite::AttentionGradient { scale, zero_nan, band },
            ) => {
                write!(f, " scale={scale:?} zero_nan={zero_nan}")?;
                band.iter().try_for_each(|band| write!(f, " {band}"))
            }
            Self::Composite(Composite::Norm { kind, epsilon }) => write!(f, " {kind:?} epsilon={epsilon:?}"),
            Self::Composite(Composite::ScanLoop { scan, result }) => write!(f, " ({scan:?}) result={result}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |values: &[usize]| values.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        f.write_str(&joined(&self.size))?;
        for (name, values) in [("stride", &self.strides), ("dilation", &self.dilations)] {
            if values.iter().any(|&value| value != 1) {
                write!(f, " {name}={}", joined(values))?;
            }
        }
        Ok(())
    }
}
