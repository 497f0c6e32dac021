//! One generator for each kind of kernel. They write IR, and know what a target offers but none of its gaps.
//!
//! Known dims are baked in and symbolic ones are arguments. A tile is chosen for the sizes of a run, and is right for
//! any.

mod attention;
mod attention_gradient;
mod batch;
mod context;
mod conv;
mod cooperative;
mod depthwise;
mod expr;
mod flash_decoding;
mod form;
mod gemm;
mod gemv;
mod index;
mod map;
mod masking;
mod matmul;
mod matrix;
mod norm;
mod pool;
mod prologue;
mod quantised;
mod recurrent;
mod reduce;
mod reduction_group;
mod row;
mod sample;
mod scan;
mod scatter;
mod softmax;
mod tensor_cores;
mod tiling;
mod top_k;
mod window;

use tensorweft_compiler::{Access, Buffer, BufferId, Kernel, Placement, RowOp, Work};
use tensorweft_graph::{Composite, DType, Dim, Op, SCATTER_STEPS, TensorType};

use self::attention_gradient::Pass;
pub(crate) use self::batch::{Cluster, generate_batch, splits_cluster};
use self::context::Context;
use self::form::Algorithm;
pub(crate) use self::form::Form;
pub(crate) use self::prologue::generate_with_prologue;
pub(crate) use self::recurrent::launch_steps;
pub use self::tiling::candidates;
use crate::ir::{Builder, Program};
use crate::target::Abilities;
use crate::tensor_map::Mapped;

/// WebGPU's default limit on the storage buffers of one kernel.
pub const MAX_BUFFERS: usize = 8;

/// Carries partial results between the two launches of one kernel.
const SCRATCH: BufferId = BufferId(usize::MAX);

/// Carries a quantised GEMM's activations from the launch that quantises them.
const ACTIVATIONS: BufferId = BufferId(usize::MAX - 1);

/// The buffers that no plan has.
pub(crate) const SCRATCH_BUFFERS: [BufferId; 2] = [SCRATCH, ACTIVATIONS];

/// How a GPU takes an op.
pub fn placement(op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
    match op {
        _ if operands.iter().chain([&result]).any(|ty| ty.dtype == DType::F64) => Placement::Host,
        Op::Composite(Composite::Scatter { .. })
            if result.dtype.size() >= 4
                && operands[1].shape[1].as_usize().is_some_and(|count| count <= SCATTER_STEPS) =>
        {
            Placement::Native
        }
        Op::Composite(Composite::Scatter { .. }) => by_search(&result.shape, &operands[1].shape[1]),
        Op::Composite(Composite::Integer { gemm }) if matches!(**gemm, Composite::Conv { groups: 2.., .. }) => {
            Placement::Decomposed
        }
        Op::Composite(Composite::Sort { .. } | Composite::Dequantise(_)) => Placement::Decomposed,
        Op::Composite(composite) if composite.is_depthwise_gradient(operands) => Placement::Decomposed,
        Op::Composite(Composite::TopK { count, descending: true }) if *count == 1 => Placement::Decomposed,
        Op::Composite(Composite::TopK { .. } | Composite::Sample | Composite::Integer { .. }) => Placement::Native,
        Op::Composite(_) if !result.dtype.is_float() => Placement::Decomposed,
        Op::Composite(Composite::Attention { .. }) if !attention::covers(&result.shape) => Placement::Decomposed,
        Op::Composite(Composite::AttentionGradient { .. })
            if !operands[..3].iter().all(|x| attention::covers(&x.shape)) =>
        {
            Placement::Decomposed
        }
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

/// One launch.
pub(crate) struct Generated {
    pub(crate) name: &'static str,
    pub(crate) program: Program,
    /// In the order of their bindings, the output first.
    pub(crate) buffers: Vec<BufferId>,
    pub(crate) maps: Vec<Mapped>,
    pub(crate) groups: Dim,
    pub(crate) tile: Option<[u32; 2]>,
    /// Whether it does the kernel's work, rather than prepare or finish that.
    pub(crate) is_main: bool,
}

/// What a generator says of the code that it wrote.
struct Grid {
    name: &'static str,
    threads: u32,
    groups: Dim,
}

pub(crate) fn generate(kernel: &Kernel, form: Form, buffers: &[Buffer], can: &Abilities) -> Vec<Generated> {
    let launch = |kernel: &Kernel, write: &dyn Fn(&Context<'_>) -> Grid| {
        let b = Builder::default();
        let cx = Context::new(&b, kernel, form, buffers, can);
        let Grid { name, threads, groups } = write(&cx);
        let tile = cx.tile.get();
        let (buffers, maps) = cx.into_bindings();
        Generated { name, program: b.finish(threads), buffers, maps, groups, tile, is_main: false }
    };
    let (preparations, kernel) = match form.route {
        Some(route) => quantised::prepare(kernel, route, buffers[kernel.work.operands()[0].buffer.0].dtype),
        None => (Vec::new(), kernel.clone()),
    };
    let kernel = &kernel;
    let mut launches = match kernel.work.gemm() {
        Work::Reduce { .. } if form.algorithm == Algorithm::TwoPassReduction => {
            let (first, second) = reduce::split(kernel);
            let partial = launch(&first, &|cx| reduce::generate(cx, reduce::Stage::Partial));
            vec![partial, launch(&second, &|cx| reduce::generate(cx, reduce::Stage::Final(kernel)))]
        }
        Work::Attention { q, v, zero_nan, .. } if form.algorithm == Algorithm::FlashDecoding => {
            match flash_decoding::partials(q, v) {
                Some(shape) => {
                    let partial = launch(&flash_decoding::partial(kernel, &shape), &work);
                    vec![partial, launch(kernel, &|cx| flash_decoding::join(cx, q, v, *zero_nan))]
                }
                None => vec![launch(kernel, &work)],
            }
        }
        Work::AttentionGradient { .. } => [Pass::Queries, Pass::KeysAndValues]
            .map(|pass| launch(kernel, &|cx| attention_gradient::generate(cx, pass)))
            .into(),
        Work::TopK { source, shape, descending } => {
            let top_k = form.top_k.expect("its form has its launches");
            let sort = launch(&top_k.kernel_for(kernel, 0), &|cx| top_k.sort(cx, source, shape, *descending));
            let merge = |done| launch(&top_k.kernel_for(kernel, done + 1), &|cx| top_k.merge(cx, shape, done));
            std::iter::once(sort).chain((0..top_k.merges).map(merge)).collect()
        }
        Work::Recurrent { recurrence, operands } if recurrent::reset_states(recurrence, operands).is_some() => {
            let to_scratch = Kernel { output: Access { buffer: SCRATCH, ..kernel.output.clone() }, ..kernel.clone() };
            vec![launch(&to_scratch, &|cx| recurrent::reset(cx, kernel)), launch(kernel, &work)]
        }
        _ if form.split_k > 1 => {
            let (first, second) = reduce::split_k(kernel, form.split_k as usize);
            vec![launch(&first, &work), launch(&second, &work)]
        }
        _ => vec![launch(kernel, &work)],
    };
    launches[0].is_main = true;
    launches.splice(..0, preparations.iter().map(|(kernel, write)| launch(kernel, write)));
    launches
}

fn work(cx: &Context<'_>) -> Grid {
    let kernel = cx.kernel;
    match kernel.work.gemm() {
        Work::Map => map::generate(cx),
        Work::Reduce { .. } => reduce::generate(cx, reduce::Stage::Final(kernel)),
        Work::Rows { op: RowOp::Softmax, source, shape } => softmax::generate(cx, source, shape),
        Work::Rows { op: RowOp::Norm { kind, epsilon }, source, shape } => {
            norm::generate(cx, source, shape, *kind, epsilon.0)
        }
        Work::Rows { op: RowOp::Sort { .. }, .. } => unreachable!("a sort is decomposed"),
        Work::Rows { op: RowOp::Scan(op), source, shape } => scan::generate(cx, source, shape, *op),
        Work::MatMul { a, b } if cx.form.is_gemv() => match cx.form.route {
            Some(route) => quantised::gemv::generate(cx, route, a),
            None => gemv::generate(cx, a, b),
        },
        Work::MatMul { a, b } => matmul::generate(cx, a, b),
        Work::Conv { x, w, window, groups } if depthwise::suits(w, *groups) => {
            depthwise::generate(cx, x, w, window, *groups)
        }
        Work::Conv { x, w, window, groups } => conv::generate(cx, x, w, window, *groups),
        Work::Pool { x, op, window } => pool::generate(cx, x, *op, window),
        Work::FilterGradient { x, gradient, window, groups, split_k } => {
            conv::filter_gradient(cx, [x, gradient], window, *groups, *split_k)
        }
        Work::PoolGradient { x, gradient, op, window } => pool::gradient(cx, [x, gradient], *op, window),
        Work::Sample { logits, settings } => sample::generate(cx, logits, settings),
        Work::Scatter { indices, updates, len, join } => scatter::generate(cx, [indices, updates], len, *join),
        Work::Attention { q, k, v, bias, scale, zero_nan, .. } if cx.form.algorithm == Algorithm::FlashDecoding => {
            flash_decoding::generate(cx, [q, k, v], bias.as_ref(), scale.0, *zero_nan)
        }
        Work::Attention { q, k, v, bias, scale, zero_nan, .. } => {
            match tensor_cores::attention::Blocks::choose(cx, [q, k, v], bias.is_some()) {
                Some(blocks) => {
                    tensor_cores::attention::generate(cx, blocks, [q, k, v], bias.as_ref(), scale.0, *zero_nan)
                }
                None => attention::generate(cx, [q, k, v], bias.as_ref(), scale.0, *zero_nan),
            }
        }
        Work::Recurrent { .. } => recurrent::generate(cx),
        Work::RecurrentGradient { operands, .. } => recurrent::gradient::generate(cx, operands),
        other => unreachable!("{} is not placed on a GPU", other.name()),
    }
}
