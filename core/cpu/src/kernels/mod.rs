//! One file a kind of work. Binding a kernel to a run's sizes does all its shape arithmetic, once.

mod attention;
mod conv;
mod lanes;
mod map;
mod matmul;
mod reduce;
mod rows;
mod sliding;
pub mod winograd;

use tensorweft_compiler::{Access, Kernel, Work};
use tensorweft_graph::{Result, Sizes};

use crate::context::Context;
use crate::epilogue::Epilogue;
use crate::gemm::{Panels, Right};
use crate::interpreter::Sink;
use crate::simd::Simd;

/// A kernel at one set of sizes, with at least one result to store.
pub trait Bound<S>: Send + Sync {
    /// The floats of working memory that its threads share.
    fn workspace(&self) -> usize {
        0
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]);
}

/// `packed` is where the panels of the kernel's [`right_matrices`] start, if they are constant.
pub fn bind<S: Simd>(kernel: &Kernel, packed: Option<usize>, sizes: &Sizes) -> Result<Option<Box<dyn Bound<S>>>> {
    if kernel.output.view.count().size_at(sizes)? == 0 {
        return Ok(None);
    }
    let sink = || Sink::new(&kernel.epilogue, &kernel.output.view, sizes);
    let epilogue = || Epilogue::new(kernel, sizes);
    let right = || -> Result<(Panels, Right)> {
        let (access, batch_axes) = right_matrices(&kernel.work).expect("the work is a product");
        Ok((
            Panels::new::<S>(&access.view, batch_axes, sizes)?,
            packed.map_or(Right::Buffer(access.buffer), Right::Packed),
        ))
    };
    Ok(Some(match &kernel.work {
        Work::Map => Box::new(map::Map(sink()?)),
        Work::Reduce { op, source, shape, kept } => {
            Box::new(reduce::Reduce::new(*op, source, shape, *kept, sink()?, sizes)?)
        }
        Work::Rows { op, source, .. } => Box::new(rows::Rows::new(*op, source, sink()?, sizes)?),
        Work::MatMul { a, .. } => Box::new(matmul::MatMul::new(a, right()?, epilogue()?, sizes)?),
        Work::Conv { x, w, window, groups } if conv::is_depthwise(w, *groups) => {
            Box::new(sliding::Sliding::new(x, window, sliding::Fold::Weighted(right()?), epilogue()?, sizes)?)
        }
        Work::Conv { x, window, .. } => match (packed, right()?) {
            (Some(start), (panels, _)) if winograd::suits(&kernel.work) => {
                Box::new(winograd::Winograd::new(x, window, panels.columns(), start, epilogue()?, sizes)?)
            }
            (_, right) => Box::new(conv::Conv::new(x, window, right, epilogue()?, sizes)?),
        },
        Work::Pool { x, op, window } => {
            Box::new(sliding::Sliding::new(x, window, sliding::Fold::Pool(*op), epilogue()?, sizes)?)
        }
        Work::Attention { q, k, v, bias, scale, zero_nan } => {
            Box::new(attention::Attention::new::<S>([q, k, v], bias.as_ref(), scale.0, *zero_nan, sink()?, sizes)?)
        }
    }))
}

/// The work's second operand as [`Panels::new`] takes it, if the work multiplies by it.
pub fn right_matrices(work: &Work) -> Option<(Access, usize)> {
    match work {
        Work::MatMul { b, .. } => Some((b.clone(), b.view.shape.len() - 2)),
        Work::Conv { w, groups, .. } => Some((conv::filter_matrices(w, *groups), 1)),
        _ => None,
    }
}
