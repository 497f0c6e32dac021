//! Compares a device with the reference evaluator.

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, DType, ErrorKind, Result, reference};
use tensorweft_runtime::{DeviceHandle, Program};

use crate::Case;

/// Runs a case fused and unfused, and describes the first difference from the reference.
pub fn check(case: &Case, device: &DeviceHandle) -> Result<(), String> {
    difference(case, device, DType::F32).map_err(|error| format!("{}: {error}", case.name))?.map_or(Ok(()), Err)
}

/// What [`check`] describes, apart from the loss of the device, which is an error. `operands` has the precision
/// that the device was asked to round f32 operands to.
pub fn difference(case: &Case, device: &DeviceHandle, operands: DType) -> Result<Option<String>> {
    pollster::block_on(pending_difference(case, device, operands))
}

/// [`difference`] without blocking.
pub async fn pending_difference(case: &Case, device: &DeviceHandle, operands: DType) -> Result<Option<String>> {
    let expected = reference::evaluate(&case.graph, &case.inputs)?;
    for fuse in [true, false] {
        if let Some(problem) = difference_from(&expected, case, device, operands, fuse).await? {
            return Ok(Some(problem));
        }
    }
    Ok(None)
}

/// [`difference`] of one run, from outputs that the caller has worked out.
pub async fn difference_from(
    expected: &[Array],
    case: &Case,
    device: &DeviceHandle,
    operands: DType,
    fuse: bool,
) -> Result<Option<String>> {
    let precision = |dtype| precision(if dtype == DType::F32 { operands } else { dtype });
    let coarsest = case.graph.nodes().map(|(_, node)| precision(node.ty.dtype)).fold(0.0, f64::max);
    let run = async {
        let program = Program::compile(case.graph.clone(), device, fuse)?;
        let mut arrays = Vec::new();
        for output in program.run(case.inputs.iter().cloned().map(Data::Host).collect()).await? {
            arrays.push(output.read().await?);
        }
        Result::<_>::Ok(arrays)
    };
    let found = match run.await {
        Err(error) if error.kind() == ErrorKind::DeviceUnavailable => return Err(error),
        found => found,
    };
    let outcome = found.map_err(|error| error.to_string()).and_then(|found| {
        assert_eq!(found.len(), expected.len());
        found.iter().zip(expected).try_for_each(|(found, expected)| compare(found, expected, coarsest, case.magnitude))
    });
    let mode = if fuse { "fused" } else { "unfused" };
    Ok(outcome.err().map(|problem| format!("{} {mode} on {}: {problem}\n{}", case.name, device.id(), case.graph)))
}

/// The relative error allowed in a short computation: about a hundred roundings of an f32, or a few of a half.
pub(crate) fn precision(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 3e-2,
        DType::F16 => 4e-3,
        DType::F32 => 1e-5,
        DType::F64 => 1e-12,
        _ => 0.0,
    }
}

/// Integers, infinities and NaN must match exactly, and other floats within `precision · max(|expected|, magnitude)`.
pub fn compare(found: &Array, expected: &Array, precision: f64, magnitude: f64) -> Result<(), String> {
    if found.ty() != expected.ty() {
        return Err(format!("got {} instead of {}", found.ty(), expected.ty()));
    }
    for (index, (a, b)) in found.scalars().zip(expected.scalars()).enumerate() {
        let (x, y) = (a.as_f64(), b.as_f64());
        let close = y.is_finite() && (x - y).abs() <= precision * y.abs().max(magnitude);
        if a != b && !(found.dtype().is_float() && (close || (x.is_nan() && y.is_nan()))) {
            return Err(format!("element {index} of {} is {a} instead of {b}", found.ty()));
        }
    }
    Ok(())
}
