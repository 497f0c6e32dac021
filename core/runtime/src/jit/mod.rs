//! Functions of tensors, traced over symbolic sizes.

mod cell;
mod function;
mod model;
mod tracer;

pub use cell::Cell;
pub use function::{Jitted, Returned, Traced};
pub use model::TracedModel;
pub use tracer::{Tracer, finish};
