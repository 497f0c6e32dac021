//! A size that is different in every run, such as the length of a KV cache.

use std::collections::BTreeSet;
use std::sync::Arc;

use tensorweft_graph::{Dim, Sizes};

use crate::{Kernel, Plan, Role, Work};

/// A device may lay a plan out once, with `symbol` at the size of `bound`, and give each run's size to the kernels as
/// data. A run's sizes have both.
#[derive(Clone, Debug)]
pub struct Varying {
    pub symbol: Arc<str>,
    pub bound: Arc<str>,
}

impl Varying {
    pub fn affects(&self, dim: &Dim) -> bool {
        dim.known().is_none() && dim.symbols().contains(&self.symbol)
    }

    /// Whether it changes where the work of `kernel` finds its operands, or their shapes.
    pub fn affects_operands(&self, kernel: &Kernel) -> bool {
        let views = kernel.work.operands().into_iter().map(|access| &access.view);
        views.flat_map(|view| view.shape.iter().chain(&view.strides).chain([&view.offset])).any(|dim| self.affects(dim))
    }
}

/// Finds the sizes at which a plan can be laid out for a run, and for others that differ only in the varying size.
pub struct UpperBounds {
    varying: Varying,
    /// The lengths of buffers and of the kernels' axes that it affects.
    extents: BTreeSet<Dim>,
}

impl UpperBounds {
    /// `None` if nothing varies, or if the size of an input or an output does, or that of work whose launches follow
    /// from its sizes.
    pub fn of(plan: &Plan) -> Option<Self> {
        let varying = plan.varying.clone()?;
        let inputs = plan.buffers.iter().filter(|buffer| matches!(buffer.role, Role::Input(_)));
        let mut ends = inputs.map(|input| &input.len).chain(plan.outputs.iter().flat_map(|output| &output.shape));
        if ends.any(|dim| varying.affects(dim)) {
            return None;
        }
        let mut extents: Vec<&Dim> = plan.buffers.iter().map(|buffer| &buffer.len).collect();
        for kernel in &plan.kernels {
            let first = extents.len();
            extents.extend(kernel.shape());
            extents.extend(kernel.work.source_shape().into_iter().flatten());
            extents.extend(kernel.work.operands().into_iter().flat_map(|access| &access.view.shape));
            let takes_any_size = matches!(
                kernel.work,
                Work::Map | Work::Reduce { .. } | Work::Rows { .. } | Work::MatMul { .. } | Work::Attention { .. }
            );
            if !takes_any_size && extents[first..].iter().any(|dim| varying.affects(dim)) {
                return None;
            }
        }
        let extents = extents.into_iter().filter(|dim| varying.affects(dim)).cloned().collect();
        Some(Self { varying, extents })
    }

    /// `sizes` with the varying one at its bound, unless something would be smaller there.
    pub fn at(&self, sizes: &Sizes) -> Option<Sizes> {
        let mut bounds = sizes.clone();
        bounds.insert(self.varying.symbol.clone(), *sizes.get(&self.varying.bound)?);
        let fits = |extent: &Dim| (Some(0)..=extent.eval(&bounds)).contains(&extent.eval(sizes));
        self.extents.iter().all(fits).then_some(bounds)
    }
}
