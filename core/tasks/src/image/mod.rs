//! From pictures to a model's input.

mod classes;
mod geometry;
mod layout;
mod recipe;
mod side_files;

pub use geometry::{Resize, Size, Step};
pub use layout::Layout;
pub use recipe::{Batch, Recipe};
pub use side_files::{ProcessorFiles, class_name};
