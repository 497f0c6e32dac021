//! `tensorweft._native`: handles and the calls on them. The package beside it gives them their Python form.
//!
//! Nothing here is public, and nothing here computes: each call converts its arguments and hands on to the Rust
//! library.

mod arrays;
mod board;
mod device;
mod dlpack;
mod errors;
mod jit;
mod layers;
mod lazy;
mod model;
mod ops;
mod pipeline;
mod ranks;
mod settings;
mod size;
mod tensor;
mod train;
mod transforms;
mod work;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::board::TensorBoard;
    #[pymodule_export]
    use crate::device::{Device, devices};
    #[pymodule_export]
    use crate::dlpack::{from_dlpack, to_dlpack};
    #[pymodule_export]
    use crate::jit::{Cell, Jitted, Tracer};
    #[pymodule_export]
    use crate::layers::{Layer, Scope};
    #[pymodule_export]
    use crate::model::{Model, Session};
    #[pymodule_export]
    use crate::ops::{apply, apply_several, common_dtype, index, nonzero, register, repeat_each, unique};
    #[pymodule_export]
    use crate::pipeline::Pipeline;
    #[pymodule_export]
    use crate::ranks::{AllReduce, Ranks};
    #[pymodule_export]
    use crate::size::Size;
    #[pymodule_export]
    use crate::tensor::{Tensor, eval_all, load_tensors, save_tensors};
    #[pymodule_export]
    use crate::train::{Dataset, Trainer};
    #[pymodule_export]
    use crate::transforms::{cond, custom_gradient, scan, value_and_grad, vmap, while_loop};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::lazy::fill_in(module.py())
    }
}
