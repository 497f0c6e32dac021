//! Whether an adapter's own conversion to f16 may stand in for rounding by hand.
//!
//! WGSL lets it round either way, flush subnormals, and give anything on overflow; and a driver may drop a conversion
//! that is undone at once. Most do none of that, but Direct3D's rules round toward zero.

use std::sync::Arc;

use tensorweft_compiler::{Data, Plan, plan_for};
use tensorweft_graph::{Array, DType, Graph, Result, reference};

use super::Run;
use crate::{GpuPlan, MAX_BUFFERS, Target, WgslTarget};

pub(super) fn are_rounded_in(plan: &Plan) -> bool {
    plan.kernels.iter().flat_map(|kernel| kernel.exprs()).flat_map(|expr| &expr.nodes).any(|it| it.dtype == DType::F16)
}

/// Ties and their neighbours among normal and subnormal halves and at the overflow, with both signs.
fn edges() -> Vec<f32> {
    let least = 2f32.powi(-24);
    let ties = [1.0 + 2f32.powi(-11), 1.0 + 3.0 * 2f32.powi(-11), least * 0.5, least * 1.5, least * 1022.5, 65_520.0];
    let near = ties.into_iter().flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
    near.chain([0.0, 1e9, f32::INFINITY, f32::NAN]).flat_map(|x| [x, -x]).collect()
}

/// Tries it in a store, and between two floats.
pub(super) async fn round_rightly(target: WgslTarget, run: Run<'_>) -> Result<bool> {
    let edges = edges();
    let input = Array::from_vec(edges.clone(), &[edges.len()])?;
    for stored in [DType::F16, DType::F32] {
        let mut graph = Graph::new();
        let x = graph.input(input.ty());
        graph.outputs = vec![graph.cast(x, DType::F16).and_then(|half| graph.cast(half, stored))?];
        let target = Target::Wgsl(WgslTarget { rounds_halves: true, ..target });
        let (plan, weights) = GpuPlan::new(plan_for(&graph, MAX_BUFFERS, true), target, Arc::default());
        let found = run(plan, weights, vec![Data::Host(input.clone())]).await?;
        let expected = reference::evaluate(&graph, std::slice::from_ref(&input))?.remove(0);
        let pairs = found.scalars().zip(expected.scalars()).map(|(x, y)| (x.as_f64(), y.as_f64()));
        if !pairs.into_iter().all(|(x, y)| x.to_bits() == y.to_bits() || (x.is_nan() && y.is_nan())) {
            return Ok(false);
        }
    }
    Ok(true)
}
