//! `tensorweft._native`: handles and the calls on them. The package beside it gives them their Python form.
//!
//! Nothing here is public, and nothing here computes: each call converts its arguments and hands on to the Rust
//! library.

mod arrays;
mod device;
mod errors;
mod layers;
mod model;
mod ops;
mod ranks;
mod settings;
mod tensor;
mod train;
mod work;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::{Device, devices};
    #[pymodule_export]
    use crate::layers::{Layer, Scope};
    #[pymodule_export]
    use crate::model::{Model, Session};
    #[pymodule_export]
    use crate::ops::{apply, binary};
    #[pymodule_export]
    use crate::ranks::Ranks;
    #[pymodule_export]
    use crate::tensor::{Tensor, eval_all, load_tensors, save_tensors, value_and_grad};
    #[pymodule_export]
    use crate::train::{Dataset, Trainer};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
