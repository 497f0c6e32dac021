//! Cases that a GPU runs with split-K or flash-decoding.

use tensorweft_graph::{Array, Composite, DType, Dim, MapOp, Op, Result, Scalar, Value, WeightFormat, Window, dims};

use super::folds::mask;
use super::gpu::matrix;
use crate::Builder;

/// Few results and a large K: tiles and both forms of GEMV, in f32 and on tensor cores, a conv in groups, and
/// packed weights. No K divides evenly into its splits.
pub fn large_k_gemms(case: &mut Builder) -> Result<Vec<Value>> {
    use DType::{BF16, F16, F32};
    let matmuls = [
        (F32, [2, 9, 1100, 12], false),
        (F16, [1, 24, 1096, 40], false),
        (F32, [2, 3, 1030, 37], false),
        (F32, [1, 2, 2050, 5], true),
        (BF16, [1, 7, 1027, 9], true),
    ];
    case.magnitude = 12.0;
    let x = match (matmuls.get(case.number % 8), case.number % 8) {
        (Some(&(dtype, [batch, m, k, n], transposed)), _) => {
            let (a, b) =
                (matrix(case, dtype, &[batch, m, k], false)?, matrix(case, dtype, &[batch, k, n], transposed)?);
            case.graph.matmul(a, b)?
        }
        (None, 5) => {
            let (x, w) = (case.dense(F32, &dims(&[1, 3, 4, 240])), case.array(F32, &[12, 3, 3, 120]));
            let (w, window) = (case.graph.constant(w), Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) });
            case.graph.push(Op::Composite(Composite::Conv { window, groups: 2 }), &[x, w])?
        }
        (None, number) => {
            let k = if number == 6 { 4128 } else { 1056 };
            let x = case.dense(F32, &dims(&[if number == 6 { 1 } else { 6 }, k]));
            let quants = (0..k / 2 * 20).map(|_| Scalar::from(case.rng.i64(0..256)));
            let quants = Array::from_scalars(DType::U8, &[k / 2, 20], quants)?;
            let scales = (0..k / 32 * 20).map(|_| case.rng.f32() / 8.0).collect();
            let weights = [
                quants,
                Array::from_vec(vec![8f32; k / 32 * 20], &[k / 32, 20])?,
                Array::from_vec(scales, &[k / 32, 20])?,
            ];
            let [quants, zeros, scales] = weights.map(|array| case.graph.constant(array));
            let composite = Composite::MatMul.quantised(WeightFormat::Uint4 { block: 32 });
            case.graph.push(Op::Composite(composite), &[x, quants, zeros, scales])?
        }
    };
    let residual = case.dense(case.graph.dtype(x), case.graph.shape(x).to_vec().as_slice());
    Ok(vec![case.graph.map(MapOp::Add, &[x, residual])?])
}

/// A few queries against one split of the keys, and several. The masks hide whole splits, and all of a query's keys.
pub fn flash_decoding(case: &mut Builder) -> Result<Vec<Value>> {
    let kinds = [[1, 300, 64, 64], [3, 129, 20, 6], [2, 1200, 5, 256], [4, 128, 36, 1]];
    let [m, n, head_dim, width] = kinds[case.number / 2 % 4];
    let round = case.number / 2;
    let (dtype, keys) = (if case.number.is_multiple_of(8) { DType::F16 } else { DType::F32 }, case.dim(n, true));
    let q = case.dense(dtype, &[2.into(), case.dim(m, true), head_dim.into()]);
    let [k, v] = [head_dim, width].map(|size| case.dense(dtype, &[2.into(), keys.clone(), Dim::from(size)]));
    let fill = if round % 4 == 2 { -3e38 } else { f64::NEG_INFINITY };
    let scattered = mask(case, dtype, &[m, n], fill)?;
    let hidden = |at: usize| at / n == 1 || (n > 256 && at % n < 256);
    let mask = (0..m * n).map(|at| if hidden(at) { fill.into() } else { scattered.get(at) });
    let bias = case.input_as(&[case.dim(m, true), keys], Array::from_scalars(dtype, &[m, n], mask)?);
    let x = case.graph.attention([q, k, v], Some(bias), 6.0 / (head_dim as f32).sqrt(), case.number % 4 < 2)?;
    Ok(vec![case.graph.map(MapOp::Neg, &[x])?])
}
