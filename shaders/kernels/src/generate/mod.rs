//! One generator for each kind of kernel. They write IR, and know what a target offers but none of its gaps.
//!
//! Known dims are baked in and symbolic ones are arguments. A tiling is chosen from a guess at the symbolic ones, and
//! is right for any.

mod attention;
mod context;
mod conv;
mod cores;
mod depthwise;
mod expr;
mod gemm;
mod gemv;
mod index;
mod levels;
mod map;
mod matmul;
mod matrix;
mod norm;
mod pool;
mod reduce;
mod row;
mod scan;
mod scatter;
mod softmax;
mod team;
mod window;

use tensorweft_compiler::{Buffer, BufferId, Kernel, Placement, RowOp, Work};
use tensorweft_graph::{Anchor, DType, Dim, Op, Result, SCATTER_STEPS, Sizes, TensorType};

use self::context::Context;
use crate::ir::{Builder, Program};
use crate::target::Abilities;

/// WebGPU's default limit on the storage buffers of one kernel.
pub const MAX_BUFFERS: usize = 8;

/// Carries partial results between the two launches of one kernel.
pub(crate) const SCRATCH: BufferId = BufferId(usize::MAX);

/// How a GPU takes an op.
pub fn placement(op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
    match op {
        _ if operands.iter().chain([&result]).any(|ty| ty.dtype == DType::F64) => Placement::Host,
        Op::Anchor(Anchor::Scatter { .. })
            if result.dtype.size() >= 4
                && operands[1].shape[1].as_usize().is_some_and(|count| count <= SCATTER_STEPS) =>
        {
            Placement::Native
        }
        Op::Anchor(Anchor::Scatter { .. }) => by_search(&result.shape, &operands[1].shape[1]),
        Op::Anchor(Anchor::Rank { .. }) => by_search(&operands[0].shape, index::last(&operands[0].shape)),
        Op::Anchor(_) if !result.dtype.is_float() => Placement::Decomposed,
        Op::Anchor(Anchor::Attention { .. }) if !attention::covers(&result.shape) => Placement::Decomposed,
        _ => Placement::Native,
    }
}

/// An op whose decomposition compares each position of `shape` with `others`. Past a few milliseconds' worth, the host
/// is faster. A symbolic first size is taken for a modest batch.
fn by_search(shape: &[Dim], others: &Dim) -> Placement {
    const BATCH: i64 = 64;
    let pairs = shape[1..].iter().product::<Dim>() * others * shape[0].known().unwrap_or(BATCH);
    if pairs.known().is_some_and(|pairs| pairs <= 1 << 24) { Placement::Decomposed } else { Placement::Host }
}

/// Which form of a kernel suits the sizes of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    General,
    /// For so few results that the general form would leave the GPU idle: a GEMV, or a reduction in two launches.
    Thin,
}

impl Variant {
    pub(crate) fn of(kernel: &Kernel, sizes: &Sizes) -> Result<Self> {
        let thin = match kernel.work.product() {
            Work::MatMul { a, b } => gemv::suits(a, b, sizes)?,
            Work::Reduce { .. } => reduce::should_split(kernel, sizes)?,
            _ => false,
        };
        Ok(if thin { Self::Thin } else { Self::General })
    }

    /// The size of [`SCRATCH`], if the kernel uses it.
    pub(crate) fn scratch_bytes(self, kernel: &Kernel, sizes: &Sizes) -> Result<Option<usize>> {
        match (&kernel.work, self) {
            (Work::Reduce { source, .. }, Self::Thin) => {
                (kernel.output.view.count() * reduce::PARTS * source.dtype().accumulator().size())
                    .size_at(sizes)
                    .map(Some)
            }
            _ => Ok(None),
        }
    }
}

/// One launch.
pub(crate) struct Generated {
    pub(crate) name: &'static str,
    pub(crate) program: Program,
    /// In the order of their bindings, the output first.
    pub(crate) buffers: Vec<BufferId>,
    pub(crate) groups: Dim,
}

/// What a generator says of the code that it wrote.
struct Grid {
    name: &'static str,
    threads: u32,
    groups: Dim,
}

pub(crate) fn generate(kernel: &Kernel, variant: Variant, buffers: &[Buffer], can: &Abilities) -> Vec<Generated> {
    let launch = |kernel: &Kernel, write: &dyn Fn(&Context<'_>) -> Grid| {
        let b = Builder::default();
        let cx = Context::new(&b, kernel, buffers, can);
        let Grid { name, threads, groups } = write(&cx);
        let buffers = cx.into_bindings();
        Generated { name, program: b.finish(threads), buffers, groups }
    };
    if let (Work::Reduce { .. }, Variant::Thin) = (&kernel.work, variant) {
        let (first, second) = reduce::split(kernel);
        let partial = launch(&first, &|cx| reduce::generate(cx, reduce::Stage::Partial));
        return vec![partial, launch(&second, &|cx| reduce::generate(cx, reduce::Stage::Final(kernel)))];
    }
    vec![launch(kernel, &|cx| match kernel.work.product() {
        Work::Map => map::generate(cx),
        Work::Reduce { .. } => reduce::generate(cx, reduce::Stage::Final(kernel)),
        Work::Rows { op: RowOp::Softmax, source, shape } => softmax::generate(cx, source, shape),
        Work::Rows { op: RowOp::Norm { kind, epsilon }, source, shape } => {
            norm::generate(cx, source, shape, *kind, epsilon.0)
        }
        Work::Rows { op: RowOp::Scan(op), source, shape } => scan::generate(cx, source, shape, *op),
        Work::MatMul { a, b } if variant == Variant::Thin => gemv::generate(cx, a, b),
        Work::MatMul { a, b } => matmul::generate(cx, a, b),
        Work::Conv { x, w, window, groups } if *groups > 1 && *index::last(&w.view.shape) == 1 => {
            depthwise::generate(cx, x, w, window, *groups)
        }
        Work::Conv { x, w, window, groups } => conv::generate(cx, x, w, window, *groups),
        Work::Pool { x, op, window } => pool::generate(cx, x, *op, window),
        Work::FilterGradient { x, gradient, window, groups, parts } => {
            conv::filter_gradient(cx, [x, gradient], window, *groups, *parts)
        }
        Work::PoolGradient { x, gradient, op, window } => pool::gradient(cx, [x, gradient], *op, window),
        Work::Scatter { indices, updates, len, join } => scatter::generate(cx, [indices, updates], len, *join),
        Work::Attention { q, k, v, bias, scale, zero_nan } => match cores::attention::Blocks::choose(cx, [q, k, v]) {
            Some(blocks) => cores::attention::generate(cx, blocks, [q, k, v], bias.as_ref(), scale.0, *zero_nan),
            None => attention::generate(cx, [q, k, v], bias.as_ref(), scale.0, *zero_nan),
        },
        other => unreachable!("{} is not placed on a GPU", other.name()),
    })]
}
