//! AMX earns its place on each processor. A wrong idea of how a tile lies gives wrong sums and no error, so its kernels
//! first compute GEMMs whose answers are exact, beside the AVX-512 kernels.

use std::sync::OnceLock;

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{Backend, Data, note, plan_for};
use tensorweft_graph::{Array, Composite, DType, Graph, Op, Result, Sizes};

use crate::backend::open;
use crate::simd::Avx512;

/// M, K and N. Each takes several tiles and ends within one, and both kinds of GEMM choose AMX for it.
const SHAPE: [usize; 3] = [70, 200, 90];

static FAILURE: OnceLock<Option<String>> = OnceLock::new();

/// Whether the processor has AMX, and it gives the right answers. The first call finds out.
pub fn amx_is_usable() -> bool {
    let Some(vectors) = Avx512::detect() else { return false };
    let Some(tiles) = vectors.with_amx().and_then(Avx512::rounding_to_bf16) else { return false };
    let check = || {
        let failure = disagreement(&*open(tiles, 1), &*open(vectors, 1))?;
        note(format_args!("AMX failed its known-answer check, so the AVX-512 kernels run: {failure}"));
        Some(format!("AMX failed its known-answer check: {failure}"))
    };
    tensorweft_compiler::get_or_init(&FAILURE, check).is_none()
}

pub fn failure() -> Option<String> {
    FAILURE.get()?.clone()
}

fn disagreement(on_trial: &dyn Backend, trusted: &dyn Backend) -> Option<String> {
    let compare = |name: &str, (graph, input): (Graph, Array)| {
        let (found, expected) = (run(on_trial, &graph, &input)?, run(trusted, &graph, &input)?);
        let wrong = (0..expected.len()).find(|&at| found.get(at).as_f64() != expected.get(at).as_f64());
        Result::<_>::Ok(
            wrong.map(|at| format!("{name} element {at} is {} instead of {}", found.get(at), expected.get(at))),
        )
    };
    [("int8", int8_matmul()), ("bf16", float_matmul())].into_iter().find_map(|(name, case)| {
        case.and_then(|case| compare(name, case)).unwrap_or_else(|error| Some(error.message().into()))
    })
}

fn run(backend: &dyn Backend, graph: &Graph, input: &Array) -> Result<Array> {
    let executable = backend.load(plan_for(graph, backend.max_buffers(), true))?;
    at_once(executable.run(&Sizes::new(), &[Data::Host(input.clone())])?[0].read())
}

/// Bytes with no short period.
fn bytes(count: usize) -> impl Iterator<Item = u8> {
    (0..count as u32).map(|at| (at.wrapping_mul(at).wrapping_mul(0x9e37_79b9) >> 24) as u8)
}

fn int8_matmul() -> Result<(Graph, Array)> {
    let [m, k, n] = SHAPE;
    let input = Array::from_vec(bytes(m * k).collect(), &[m, k])?;
    let mut graph = Graph::new();
    let x = graph.input(input.ty());
    let weights = graph.constant(Array::from_vec(bytes(k * n).map(u8::cast_signed).collect(), &[k, n])?);
    let weight_zeros = graph.constant(Array::from_vec(vec![0f32; n], &[1, n])?);
    let input_zero = graph.scalar(DType::F32, 7);
    let gemm = Op::Composite(Composite::Integer { gemm: Box::new(Composite::MatMul) });
    graph.outputs = vec![graph.push(gemm, &[x, weights, weight_zeros, input_zero])?];
    Ok((graph, input))
}

/// Bytes are exact in bf16, and these sums of them in f32.
fn float_matmul() -> Result<(Graph, Array)> {
    let [m, k, n] = SHAPE;
    let matrix = |rows, columns| {
        Array::from_vec(bytes(rows * columns).map(|byte| f32::from(byte.cast_signed())).collect(), &[rows, columns])
    };
    let input = matrix(m, k)?;
    let mut graph = Graph::new();
    let x = graph.input(input.ty());
    let weights = graph.constant(matrix(k, n)?);
    graph.outputs = vec![graph.matmul(x, weights)?];
    Ok((graph, input))
}

#[cfg(test)]
mod tests {
    use tensorweft_compiler::{DeviceData, Executable, Placement, Plan, Role};
    use tensorweft_graph::TensorType;

    use super::*;
    use crate::simd::Portable;

    /// Gets the last weight wrong, where the weights have this dtype.
    struct Faulty(DType);

    impl Backend for Faulty {
        fn id(&self) -> String {
            "faulty".into()
        }

        fn placement(&self, _: &Op, _: &[&TensorType], _: &TensorType) -> Placement {
            Placement::Native
        }

        fn max_buffers(&self) -> usize {
            usize::MAX
        }

        fn load(&self, mut plan: Plan) -> Result<Box<dyn Executable>> {
            for buffer in plan.buffers.iter_mut().filter(|buffer| buffer.dtype == self.0) {
                if let Role::Constant(weights) = &mut buffer.role
                    && weights.len() == SHAPE[1] * SHAPE[2]
                {
                    let kept = weights.scalars().take(weights.len() - 1);
                    *weights = Array::from_scalars(self.0, weights.shape(), kept.chain([99.into()]))?;
                }
            }
            open(Portable::<4, 2>, 1).load(plan)
        }

        fn upload(&self, array: &Array) -> Result<Data> {
            Ok(Data::Host(array.clone()))
        }

        fn holds(&self, _: &dyn DeviceData) -> bool {
            false
        }
    }

    #[test]
    fn right_kernels_agree_exactly_and_one_wrong_weight_shows() {
        let portable = open(Portable::<4, 2>, 1);
        let best = crate::backend(&crate::Options { bf16: true, ..Default::default() }).unwrap();
        assert_eq!(disagreement(&*best, &*portable), None);
        assert!(disagreement(&Faulty(DType::I8), &*portable).unwrap().starts_with("int8 element"));
        assert!(disagreement(&Faulty(DType::F32), &*portable).unwrap().starts_with("bf16 element"));
    }
}
