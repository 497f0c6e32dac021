//! Functions of tensors, traced over symbolic sizes.

mod function;
mod model;
mod tracer;

pub use function::{Jitted, Traced};
pub use model::TracedModel;
pub use tracer::{Tracer, finish};
