//! A kernel: one piece of work, an elementwise epilogue, and a place to store the result.

use std::fmt;
use std::sync::Arc;

use tensorweft_graph::{
    Activations, BandMask, BlockFormat, Dim, List, NormKind, Op, PoolOp, Real, Recurrence, ReduceOp, WeightFormat,
    Window,
};

use crate::view::{coalesced, merged_shape};
use crate::{Access, BufferId, Expr, Term, View};

/// One launch on a GPU, or one parallel loop on the CPU. At each position of `output.view.shape` it evaluates
/// `epilogue` and stores the value through `output`.
///
/// That shape has at least one axis, and its positions, in row-major order, are the work's results in row-major order.
/// Its last axis is the results' last axis (for a reduction, any factor of their number); the leading axes may be
/// split or merged differently from the work's. No operand or node reads the buffer that it writes. Several kernels may
/// write disjoint parts of one buffer, which is how concatenation works. Any size may be zero at run time.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub work: Work,
    pub epilogue: Expr,
    pub output: Access,
    /// The model's name for the main node.
    pub label: Arc<str>,
}

/// The part of a kernel that is not elementwise. Shapes and meanings are those of [`tensorweft_graph::Composite`].
/// Views are arbitrary unless said otherwise. In a `Map`, the epilogue is the whole kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Map,
    /// `source` ranges over `shape`. Its first `kept` axes index the results, and the rest are folded; each group has
    /// at least one axis. Half-precision values are accumulated in f32.
    Reduce {
        op: ReduceOp,
        source: Expr,
        shape: Vec<Dim>,
        kept: usize,
    },
    /// `source` ranges over `shape`, of two axes or more, and `op` works along the last.
    Rows {
        op: RowOp,
        source: Expr,
        shape: Vec<Dim>,
    },
    /// Batch axes are merged into `m` where `b` is the same for all of them.
    MatMul {
        a: Access,
        b: Access,
    },
    /// `x` is dense.
    Conv {
        x: Access,
        w: Access,
        window: Window,
        groups: usize,
    },
    /// `x` is dense.
    Pool {
        x: Access,
        op: PoolOp,
        window: Window,
    },
    /// Both are dense. The results' last axis is a whole filter.
    FilterGradient {
        x: Access,
        gradient: Access,
        window: Window,
        groups: usize,
        split_k: usize,
    },
    /// Both are dense.
    PoolGradient {
        x: Access,
        gradient: Access,
        op: PoolOp,
        window: Window,
    },
    Attention {
        q: Access,
        k: Access,
        v: Access,
        bias: Option<Access>,
        scale: Real,
        zero_nan: bool,
        band: Option<BandMask>,
    },
    /// The operands are the queries, the keys, the values, attention's result and its gradient. It has no epilogue.
    AttentionGradient {
        operands: Box<[Access; 5]>,
        bias: Option<Access>,
        scale: Real,
        zero_nan: bool,
        band: Option<BandMask>,
    },
    /// `gemm` is a matmul or a conv whose second operand is quantised. All but its first operand are constants.
    Quantised {
        gemm: Box<Work>,
        zeros: Access,
        scales: Access,
        format: WeightFormat,
        activations: Activations,
    },
    /// Likewise, but `zero` need not be a constant. The first operand is dense.
    Integer {
        gemm: Box<Work>,
        zeros: Access,
        zero: Access,
    },
    /// `blocks` is dense. Only the CPU has it.
    Dequantise {
        blocks: Access,
        format: BlockFormat,
    },
    /// Changes the dense `[a, len, b]` that an earlier kernel has stored in the output. It has no epilogue.
    Scatter {
        indices: Access,
        updates: Access,
        len: Dim,
        join: Option<ReduceOp>,
    },
    /// Both are dense.
    Sample {
        logits: Access,
        settings: Access,
    },
    /// `source` ranges over two axes or more.
    TopK {
        source: Expr,
        shape: Vec<Dim>,
        descending: bool,
    },
    /// Its first operand and its output are dense. It reads back the states that it stores, so it has no epilogue.
    Recurrent {
        recurrence: Recurrence,
        operands: Vec<Access>,
    },
    /// Likewise, but its first operand may start anywhere in its buffer.
    RecurrentGradient {
        recurrence: Recurrence,
        operands: Vec<Access>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowOp {
    Softmax,
    Norm {
        kind: NormKind,
        epsilon: Real,
    },
    Scan(ReduceOp),
    /// Only the CPU has it.
    Sort {
        descending: bool,
    },
}

/// One body for both kinds of reference.
macro_rules! operands_of {
    ($work:expr, $operands:ident, $iter:ident) => {
        match $work {
            Work::Map | Work::Reduce { .. } | Work::Rows { .. } | Work::TopK { .. } => Vec::new(),
            Work::Quantised { gemm, zeros, scales: last, .. } | Work::Integer { gemm, zeros, zero: last } => {
                gemm.$operands().into_iter().chain([zeros, last]).collect()
            }
            Work::Scatter { indices, updates, .. } => vec![indices, updates],
            Work::Recurrent { operands, .. } | Work::RecurrentGradient { operands, .. } => operands.$iter().collect(),
            Work::Sample { logits, settings } => vec![logits, settings],
            Work::MatMul { a, b } => vec![a, b],
            Work::Conv { x, w, .. } => vec![x, w],
            Work::Pool { x, .. } | Work::Dequantise { blocks: x, .. } => vec![x],
            Work::FilterGradient { x, gradient, .. } | Work::PoolGradient { x, gradient, .. } => vec![x, gradient],
            Work::Attention { q, k, v, bias, .. } => [q, k, v].into_iter().chain(bias).collect(),
            Work::AttentionGradient { operands, bias, .. } => operands.$iter().chain(bias).collect(),
        }
    };
}

impl Work {
    /// The elementwise expression that feeds the work, where it takes one.
    pub fn source(&self) -> Option<&Expr> {
        match self {
            Self::Reduce { source, .. } | Self::Rows { source, .. } | Self::TopK { source, .. } => Some(source),
            _ => None,
        }
    }

    /// The shape that [`Work::source`] ranges over.
    pub fn source_shape(&self) -> Option<&[Dim]> {
        match self {
            Self::Reduce { shape, .. } | Self::Rows { shape, .. } | Self::TopK { shape, .. } => Some(shape),
            _ => None,
        }
    }

    pub(crate) fn source_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Self::Reduce { source, .. } | Self::Rows { source, .. } | Self::TopK { source, .. } => Some(source),
            _ => None,
        }
    }

    /// What the work reads directly rather than through its source.
    pub fn operands(&self) -> Vec<&Access> {
        operands_of!(self, operands, iter)
    }

    fn operands_mut(&mut self) -> Vec<&mut Access> {
        operands_of!(self, operands_mut, iter_mut)
    }

    /// Those of attention's causal mask or window.
    pub fn band_edges(&self) -> impl Iterator<Item = &Dim> {
        let band = match self {
            Self::Attention { band, .. } | Self::AttentionGradient { band, .. } => band.as_ref(),
            _ => None,
        };
        band.into_iter().flat_map(|band| band.first.iter().chain(&band.last))
    }

    /// The work itself, or the matmul or conv inside a quantised one.
    pub fn gemm(&self) -> &Self {
        match self {
            Self::Quantised { gemm, .. } | Self::Integer { gemm, .. } => gemm,
            _ => self,
        }
    }

    /// Whether it stores its results by itself, so that no map can follow it in its kernel.
    pub(crate) fn refuses_epilogue(&self) -> bool {
        matches!(self, Self::Recurrent { .. } | Self::RecurrentGradient { .. } | Self::AttentionGradient { .. })
    }

    /// A short identifier for the kind of work.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Reduce { .. } => "reduce",
            Self::Rows { op: RowOp::Softmax, .. } => "softmax",
            Self::Rows { op: RowOp::Norm { .. }, .. } => "norm",
            Self::Rows { op: RowOp::Scan(_), .. } => "scan",
            Self::Rows { op: RowOp::Sort { .. }, .. } => "sort",
            Self::MatMul { .. } => "matmul",
            Self::Conv { .. } => "conv",
            Self::Pool { .. } => "pool",
            Self::FilterGradient { .. } => "filter_gradient",
            Self::PoolGradient { .. } => "pool_gradient",
            Self::Attention { .. } => "attention",
            Self::AttentionGradient { .. } => "attention_gradient",
            Self::Scatter { .. } => "scatter",
            Self::Dequantise { .. } => "dequantise",
            Self::Sample { .. } => "sample",
            Self::TopK { .. } => "top_k",
            Self::Recurrent { .. } => "recurrent",
            Self::RecurrentGradient { .. } => "recurrent_gradient",
            Self::Quantised { gemm, .. } if gemm.name() == "conv" => "quantised_conv",
            Self::Quantised { .. } => "quantised_matmul",
            Self::Integer { gemm, .. } if gemm.name() == "conv" => "integer_conv",
            Self::Integer { .. } => "integer_matmul",
        }
    }
}

impl Kernel {
    pub fn shape(&self) -> &[Dim] {
        &self.output.view.shape
    }

    /// The work's source, if it has one, and the epilogue.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.work.source().into_iter().chain([&self.epilogue])
    }

    /// The buffers that the kernel reads, each once, in order of appearance.
    pub fn reads(&self) -> Vec<BufferId> {
        let mut buffers = Vec::new();
        for access in self.work.operands().into_iter().chain(self.exprs().flat_map(Expr::accesses)) {
            if !buffers.contains(&access.buffer) {
                buffers.push(access.buffer);
            }
        }
        buffers
    }

    /// Makes it read `to` wherever it reads `from`.
    pub(crate) fn redirect(&mut self, from: BufferId, to: BufferId) {
        let redirect = |access: &mut Access| access.buffer = if access.buffer == from { to } else { access.buffer };
        self.work.operands_mut().into_iter().for_each(redirect);
        for node in self.work.source_mut().into_iter().chain([&mut self.epilogue]).flat_map(|expr| &mut expr.nodes) {
            if let Term::Load(access) | Term::Gather { base: access, .. } = &mut node.term {
                redirect(access);
            }
        }
    }

    /// The floating-point operations in the kernel's GEMMs, counted the direct way; else zero.
    pub fn flops(&self) -> Dim {
        let results = self.output.view.count();
        let from_end = |access: &Access, back: usize| access.view.shape[access.view.shape.len() - back].clone();
        match self.work.gemm() {
            Work::MatMul { a, .. } => results * from_end(a, 1) * 2,
            Work::Conv { w, .. } => results * w.view.shape[1..].iter().product::<Dim>() * 2,
            Work::FilterGradient { gradient, split_k, .. } => {
                (results * gradient.view.count()).div_floor(&(from_end(gradient, 1) * *split_k)) * 2
            }
            Work::Attention { q, k, .. } => (results + q.view.count()) * from_end(k, 2) * 2,
            Work::AttentionGradient { operands, .. } => {
                let [q, k, _, y, _] = &**operands;
                (q.view.count() * 3 + y.view.count() * 2) * from_end(k, 2) * 2
            }
            Work::Recurrent { operands, .. } | Work::RecurrentGradient { operands, .. } => {
                operands[0].view.shape[..2].iter().product::<Dim>() * operands[1].view.count() * 2
            }
            _ => Dim::ZERO,
        }
    }

    /// A one-line description for profiles, such as `conv 3x3 64→64 +add+max`.
    pub fn summary(&self) -> String {
        let detail = match self.work.gemm() {
            Work::MatMul { a, b } => format!(" {}×{}", List(&a.view.shape), List(&b.view.shape)),
            Work::Conv { x, w, window, .. } => {
                format!(" {window} {}→{}", List(&x.view.shape), w.view.shape[0])
            }
            Work::FilterGradient { x, gradient, window, .. } => {
                format!(" {window} {}→{}", List(&x.view.shape), gradient.view.shape[gradient.view.shape.len() - 1])
            }
            Work::Pool { x, window, .. } | Work::PoolGradient { x, window, .. } => {
                format!(" {window} {}", List(&x.view.shape))
            }
            Work::Attention { q, band: Some(band), .. } => format!(" {} {band}", List(&q.view.shape)),
            Work::AttentionGradient { operands, .. } => format!(" {}", List(&operands[0].view.shape)),
            Work::Attention { q: x, .. } | Work::Sample { logits: x, .. } => format!(" {}", List(&x.view.shape)),
            Work::Recurrent { operands, .. } | Work::RecurrentGradient { operands, .. } => {
                format!(" {}", List(&operands[0].view.shape))
            }
            Work::Reduce { shape, .. } | Work::Rows { shape, .. } | Work::TopK { shape, .. } => {
                format!(" {}", List(shape))
            }
            _ => format!(" {}", List(self.shape())),
        };
        let fused = self.exprs().flat_map(|expr| &expr.nodes).filter_map(|node| match node.term {
            Term::Map(op, _) => Some(format!(" +{}", Op::Map(op).name())),
            Term::Gather { .. } => Some(" +gather".into()),
            _ => None,
        });
        format!("{}{detail}{}", self.work.name(), fused.collect::<String>())
    }

    /// Merges neighbouring axes wherever every view allows, so that back ends do the least index arithmetic.
    pub(crate) fn coalesce(&mut self) {
        let mut shape = self.shape().to_vec();
        let fences = match self.work {
            Work::Map | Work::Reduce { .. } => Vec::new(),
            _ => vec![shape.len() - 1],
        };
        merge_axes(&mut shape, self.epilogue.views_mut().chain([&mut self.output.view]), &fences);
        match &mut self.work {
            Work::Reduce { source, shape, kept, .. } => *kept = merge_axes(shape, source.views_mut(), &[*kept]),
            Work::Rows { source, shape, .. } | Work::TopK { source, shape, .. } => {
                _ = merge_axes(shape, source.views_mut(), &[shape.len() - 1])
            }
            _ => {}
        }
    }
}

/// Returns the number of axes left before the first fence.
fn merge_axes<'a>(shape: &mut Vec<Dim>, views: impl Iterator<Item = &'a mut View>, fences: &[usize]) -> usize {
    let views: Vec<&mut View> = views.collect();
    let (runs, fences) = coalesced(shape, &views.iter().map(|view| &**view).collect::<Vec<_>>(), fences);
    views.into_iter().for_each(|view| view.merge(&runs));
    *shape = merged_shape(shape, &runs);
    fences[0]
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {} = {}", self.output, List(self.shape()), self.epilogue)?;
        let operands = self.work.operands().into_iter().map(Access::to_string);
        let operands: Vec<String> = operands.chain(self.work.source().map(Expr::to_string)).collect();
        if self.work != Work::Map {
            write!(f, " where it = {}({})", self.work.name(), operands.join(", "))?;
        }
        Ok(())
    }
}
