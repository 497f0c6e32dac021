//! A model from a function of tensors.

use std::sync::Arc;

use crate::{Model, Result, Tracer};

/// Runs `function` once, on tensors that have no values, and gives the model that it declares.
///
/// Sizes that are names stay open, so one compilation serves them all. Where the ops assume something of such a size,
/// each run checks it.
///
/// ```
/// use tensorweft::{DType, Device, Tensor, jit, sizes};
///
/// let model = jit(|trace| {
///     let x = trace.input("x", DType::F32, &sizes!["batch", 2]);
///     let weight = trace.parameter("weight", &Tensor::full(3f32, &[2, 1]));
///     trace.output("y", &(x.matmul(&weight) / x.size(0)?));
///     Ok(())
/// })?;
/// let outputs = model.compile(&Device::auto()?)?.run([("x", Tensor::full(1f32, &[4, 2]))])?;
/// assert_eq!(outputs["y"].to_vec::<f32>()?, [1.5; 4]);
/// # Ok::<(), tensorweft::Error>(())
/// ```
///
/// # Errors
/// If `function` fails, an op or a declaration is refused, or the function reads a traced tensor's value.
#[cfg(not(target_family = "wasm"))]
pub fn jit(function: impl FnOnce(&Tracer) -> Result<()>) -> Result<Model> {
    pollster::block_on(jit_async(function))
}

/// [`jit`] without blocking, while parameters and constants are read from their devices.
///
/// # Errors
/// As for [`jit`].
pub async fn jit_async(function: impl FnOnce(&Tracer) -> Result<()>) -> Result<Model> {
    let tracer = Tracer::default();
    function(&tracer)?;
    Ok(Model::of(Arc::new(tensorweft_runtime::jit::finish(tracer).await?)))
}
