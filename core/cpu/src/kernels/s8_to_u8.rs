//! The s8-to-u8 shift. Integer GEMMs take u8, so s8 values that only pass between them are stored 128 higher, which
//! saves each reader a copy.

use tensorweft_compiler::{Kernel, Plan, Role, Work};
use tensorweft_graph::{DType, Result, Sizes};

use super::integer_ends::split;
use super::requantise::Requantise;

/// By buffer.
pub fn shifted_buffers(plan: &Plan, sizes: &Sizes) -> Result<Vec<bool>> {
    let mut shifted: Vec<bool> =
        plan.buffers.iter().map(|buffer| buffer.dtype == DType::I8 && buffer.role == Role::Temporary).collect();
    if !shifted.contains(&true) {
        return Ok(shifted);
    }
    for kernel @ Kernel { work, epilogue, output, .. } in &plan.kernels {
        if !matches!(work, Work::Integer { .. }) {
            kernel.reads().into_iter().chain([output.buffer]).for_each(|buffer| shifted[buffer.0] = false);
        } else if Requantise::new(&split(epilogue).1, &output.view, sizes)?.is_none() {
            epilogue.accesses().chain([output]).for_each(|access| shifted[access.buffer.0] = false);
        }
    }
    Ok(shifted)
}
