//! Turns a graph into plans: lists of fused kernels over buffers, which a back end makes runnable.
//!
//! ```text
//! graph ─ unroll ─ keep quantised ─ simplify ─ raise ─ fold affine ─ fuse QKV ─ legalise ─ partition ─ lower (layout) ─ fuse ─ order ─ plan
//! ```
//!
//! This crate knows no particular device. It is internal: its API is outside the compatibility promise.

mod backend;
mod concats;
mod counters;
mod donation;
mod expr;
mod extract;
pub mod fork;
mod fuse;
mod kernel;
mod layout;
mod lower;
pub mod memory;
mod note;
mod order;
mod partition;
pub mod passes;
mod plan;
mod rematerialise;
pub mod retention;
pub mod steps;
mod sync;
mod traffic;
mod tuning;
mod varying;
mod view;
mod weight_store;

pub use backend::{
    Backend, CancelCheck, ComputeUnit, Data, DeviceData, Executable, Launch, LaunchGrid, Limits, Pending, Placement,
    Report, Shareable,
};
pub use counters::{Counter, Counters, Counts};
pub use donation::{Donation, donate};
pub use expr::{Access, Expr, ExprNode, MAX_EXPR_NODES, Term};
pub use extract::extract;
pub use kernel::{Kernel, RowOp, Work};
pub use note::{note, redirect_notes};
pub use partition::Stage;
pub use plan::{Buffer, BufferId, Plan, Role};
pub use rematerialise::rematerialise;
pub use sync::{LockGuard, get_or_init, lock};
pub use tuning::{Tiling, TunableGemm, Tuning};
pub use varying::{UpperBounds, Varying};
pub use view::View;
pub use weight_store::{StoredWeight, WeightStore};

use tensorweft_graph::{Graph, Result};

/// FNV-1a, for hashes that must be the same in every build.
pub fn stable_hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Optimises `graph` and cuts it into stages, one unless some op must run on `host`.
/// Without `fuse`, every op that is not a view stays a kernel of its own.
pub fn compile(graph: Graph, device: &dyn Backend, host: &dyn Backend, fuse: bool) -> Result<Vec<Stage<Plan>>> {
    steps::at_once(compile_in_steps(graph, device, host, fuse))
}

type Pass = fn(Graph, &dyn Backend) -> Result<Graph>;

const FIRST_PASSES: &[Pass] = &[
    |graph, _| graph.unroll_loops(),
    passes::raise_quantised,
    passes::raise_dynamic,
    |graph, _| passes::raise_blocks(graph),
    passes::keep_half_weights,
    |graph, _| passes::simplify(graph),
    |graph, _| passes::fold_packed_weights(graph),
    |graph, _| passes::share_tapes(graph),
];

const FUSING_PASSES: &[Pass] = &[
    |graph, _| passes::raise(graph),
    |graph, _| passes::raise_band(graph),
    |graph, _| passes::fold_affine(graph),
    |graph, _| passes::group_queries(graph),
    |graph, _| passes::fuse_rotary(graph),
    |graph, _| passes::decompose_channel_norms(graph),
    passes::make_convs_planar,
    |graph, device| device.merge_launches(graph),
];

const LAST_PASSES: &[Pass] = &[
    passes::split_k,
    passes::legalise,
    |graph, _| passes::simplify(graph),
    |graph, _| passes::read_half_kv_caches(graph),
];

/// [`compile`], with pauses.
pub async fn compile_in_steps(
    mut graph: Graph,
    device: &dyn Backend,
    host: &dyn Backend,
    fuse: bool,
) -> Result<Vec<Stage<Plan>>> {
    let mut slice = steps::Slice::begin();
    for pass in [FIRST_PASSES, if fuse { FUSING_PASSES } else { &[] }, LAST_PASSES].concat() {
        graph = pass(graph, device)?;
        slice.pause_if_over().await;
    }
    let plan = |graph: Graph, on_host: bool| match on_host {
        true => Ok(plan_for(&passes::legalise(graph, host)?, host.max_buffers(), fuse)),
        false => Ok(plan_for(&graph, device.max_buffers(), fuse)),
    };
    partition::partition(graph, device)?.into_iter().map(|stage| stage.map(plan)).collect()
}

/// The plan for a graph as it stands, with no passes run.
pub fn plan_for(graph: &Graph, max_buffers: usize, fuse: bool) -> Plan {
    let mut plan = lower::lower(graph);
    if fuse {
        fuse::fuse(&mut plan, max_buffers);
    }
    plan.tidy();
    order::free_early(&mut plan);
    plan
}
