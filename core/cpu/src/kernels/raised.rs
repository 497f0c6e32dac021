//! Integer products take unsigned bytes. Signed ones that only pass between such products are stored 128 higher, which
//! saves each reader a copy.

use tensorweft_compiler::{Kernel, Plan, Role, Work};
use tensorweft_graph::{DType, Result, Sizes};

use super::integer::split;
use super::requantise::Requantise;

/// By buffer.
pub fn raised_buffers(plan: &Plan, sizes: &Sizes) -> Result<Vec<bool>> {
    let mut raised: Vec<bool> =
        plan.buffers.iter().map(|buffer| buffer.dtype == DType::I8 && buffer.role == Role::Temporary).collect();
    if !raised.contains(&true) {
        return Ok(raised);
    }
    for kernel @ Kernel { work, epilogue, output, .. } in &plan.kernels {
        if !matches!(work, Work::Integer { .. }) {
            kernel.reads().into_iter().chain([output.buffer]).for_each(|buffer| raised[buffer.0] = false);
        } else if Requantise::new(&split(epilogue).1, &output.view, sizes)?.is_none() {
            epilogue.accesses().chain([output]).for_each(|access| raised[access.buffer.0] = false);
        }
    }
    Ok(raised)
}
