//! Programs of several kernels that run again and again on new values. A device treats a warm run differently: it keeps
//! temporaries and bindings, and CUDA and ROCm replay a graph that they record at the second run.

use pollster::block_on;
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, DType, ErrorKind, MapOp, NormKind, ReduceOp, Result, Value, reference};
use tensorweft_runtime::{DeviceHandle, Program};

use crate::check::precision;
use crate::{Builder, Case, Family, compare};

const RUNS: usize = 5;

/// The cases for [`warm_difference`].
pub const WARM_RUNS: Family = Family { name: "warm_runs", count: 4, build: block };

/// A small transformer block, with a second output.
fn block(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = [DType::F32, DType::F16][case.number.div_ceil(2) % 2];
    let x = case.dense(dtype, &[case.dim(40, true), 32.into()]);
    let weights = case.array(dtype, &[32, 32]);
    let graph = &mut case.graph;
    let weights = graph.constant(weights);
    let hidden = graph.matmul(x, weights)?;
    let normed = graph.norm(NormKind::Layer, hidden, 1, 1e-5)?;
    let mixed = graph.attention([normed, x, x], None, 0.25, false)?;
    let sum = graph.map(MapOp::Add, &[mixed, hidden])?;
    case.magnitude = 2.0;
    Ok(vec![sum, case.graph.reduce(ReduceOp::Max, sum, &[0])?])
}

/// As [`difference`](crate::difference), over several runs of one program, each with the inputs' elements rotated.
pub fn warm_difference(case: &Case, device: &DeviceHandle, operands: DType) -> Result<Option<String>> {
    let precision = precision(operands).max(precision(case.inputs[0].dtype()));
    let first_difference = |fuse: bool| {
        let program = Program::compile(case.graph.clone(), device, fuse)?;
        for run in 1..=RUNS {
            let inputs = case.inputs.iter().map(|input| rotated(input, run)).collect::<Result<Vec<_>>>()?;
            let expected = reference::evaluate(&case.graph, &inputs)?;
            let outputs = block_on(program.run(inputs.into_iter().map(Data::Host).collect()))?;
            for (output, expected) in outputs.iter().zip(&expected) {
                if let Err(problem) = compare(&block_on(output.read())?, expected, precision, case.magnitude) {
                    return Ok(Some(format!("run {run} of {RUNS}: {problem}")));
                }
            }
        }
        Result::<_>::Ok(None)
    };
    for (fuse, mode) in [(true, "fused"), (false, "unfused")] {
        let problem = match first_difference(fuse) {
            Err(error) if error.kind() == ErrorKind::DeviceUnavailable => return Err(error),
            outcome => outcome.unwrap_or_else(|error| Some(error.to_string())),
        };
        if let Some(problem) = problem {
            return Ok(Some(format!("{} {mode} on {}: {problem}\n{}", case.name, device.id(), case.graph)));
        }
    }
    Ok(None)
}

fn rotated(array: &Array, by: usize) -> Result<Array> {
    Array::from_scalars(array.dtype(), array.shape(), (0..array.len()).map(|at| array.get((at + by) % array.len())))
}
