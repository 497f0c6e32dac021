//! Runs kernels that were bound once, at the greatest length of a KV cache, at any length up to that.

use tensorweft_compiler::{Kernel, Varying, View};
use tensorweft_graph::{Dim, Result, Sizes};

use crate::kernels::Bound;

/// What a run does about the varying size, for one kernel.
pub enum Dependence {
    /// Nothing: the kernel does not have it, or reads it from the run's sizes.
    None,
    /// The kernel is bound at a size of zero, and stores this many elements further on.
    OutputOffset(Dim),
    /// It is bound again.
    Other,
}

fn dims_of(view: &View) -> impl Iterator<Item = &Dim> {
    view.shape.iter().chain(&view.strides)
}

/// Whether it changes the kernel's expressions, or its output apart from where that starts.
fn affects_results(varying: &Varying, kernel: &Kernel) -> bool {
    let mut in_exprs = kernel.exprs().flat_map(|expr| expr.dims());
    let mut in_shapes = dims_of(&kernel.output.view).chain(kernel.work.source_shape().into_iter().flatten());
    in_exprs.any(|dim| varying.affects(dim)) || in_shapes.any(|dim| varying.affects(dim))
}

pub fn affects(varying: &Varying, kernel: &Kernel) -> bool {
    affects_results(varying, kernel) || affects_work(varying, kernel) || varying.affects(&kernel.output.view.offset)
}

fn affects_work(varying: &Varying, kernel: &Kernel) -> bool {
    varying.affects_operands(kernel) || kernel.work.band_edges().any(|edge| varying.affects(edge))
}

pub type BoundKernel<S> = Option<Box<dyn Bound<S>>>;

/// `sizes` has the varying one at its bound.
pub fn bind<S>(
    varying: Option<&Varying>,
    kernel: &Kernel,
    sizes: &Sizes,
    bind: impl Fn(&Sizes) -> Result<BoundKernel<S>>,
) -> Result<(BoundKernel<S>, Dependence)> {
    let Some(varying) = varying.filter(|varying| affects(varying, kernel)) else {
        return Ok((bind(sizes)?, Dependence::None));
    };
    let offset = &kernel.output.view.offset;
    if !affects_results(varying, kernel) && !affects_work(varying, kernel) {
        let mut at_zero = sizes.clone();
        at_zero.insert(varying.symbol.clone(), 0);
        let growth = offset - offset.value_at(&at_zero)?;
        let moves_on = growth.value_at(sizes)? >= 0 && !kernel.reads().contains(&kernel.output.buffer);
        if moves_on && kernel.output.view.strides.iter().all(|stride| stride.eval(sizes) >= Some(0)) {
            return Ok((bind(&at_zero)?, Dependence::OutputOffset(growth)));
        }
    }
    let bound = bind(sizes)?;
    let adapts = bound.as_ref().is_some_and(|bound| bound.takes_any_length());
    let is_served = adapts && !affects_results(varying, kernel) && !varying.affects(offset);
    Ok((bound, if is_served { Dependence::None } else { Dependence::Other }))
}
