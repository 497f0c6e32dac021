//! Counts the bytes that a kernel cannot avoid moving.

use std::collections::BTreeMap;

use tensorweft_graph::{Result, Sizes};

use crate::{Access, Kernel, Plan, Role, Term};

/// All of them, and those of weights. A buffer counts once, through the view that reaches most of it.
pub(crate) fn traffic(plan: &Plan, kernel: &Kernel, sizes: &Sizes) -> Result<[u64; 2]> {
    let direct = kernel.work.operands().into_iter().chain([&kernel.output]).map(|access| (access, false));
    let nodes = kernel.exprs().flat_map(|expr| &expr.nodes);
    let fused = nodes.filter_map(|node| Some((node.term.access()?, matches!(node.term, Term::Gather { .. }))));
    let mut by_buffer = BTreeMap::new();
    for (Access { buffer, view }, gathered) in direct.chain(fused) {
        let mut elements = 1u64;
        for (size, _) in view.shape.iter().zip(&view.strides).filter(|(_, stride)| gathered || **stride != 0) {
            elements = elements.saturating_mul(size.value_at(sizes)?.unsigned_abs());
        }
        let most = by_buffer.entry(*buffer).or_insert(0);
        *most = elements.max(*most);
    }
    let [mut all, mut weights] = [0u64; 2];
    for (id, elements) in by_buffer {
        let buffer = plan.buffer(id);
        let bytes = elements.min(buffer.len.value_at(sizes)?.unsigned_abs()).saturating_mul(buffer.dtype.size() as u64);
        all = all.saturating_add(bytes);
        // A back end marks the weights that it has taken in as unused.
        if matches!(buffer.role, Role::Constant(_) | Role::Unused) {
            weights = weights.saturating_add(bytes);
        }
    }
    Ok([all, weights])
}
