//! Cases for the kernels on tensor cores: each dtype, tile and way in which an operand can lie in memory.

use tensorweft_graph::{BandMask, Composite, DType, Dim, MapOp, Op, Real, Result, Value, Window, dims};

use super::backward::gradients_of_attention;
use super::band_masks::padding;
use super::folds::mask;
use super::gpu::matrix;
use crate::Builder;

/// Cases take the three dtypes in turn. Also returns the number of the round.
fn dtype_and_round(case: &Builder) -> (DType, usize) {
    ([DType::F16, DType::BF16, DType::F32][case.number % 3], case.number / 3)
}

/// Adds a bias. An f32 result then becomes an f16, which is as precise as TF32, so the case holds with that on too.
fn finish(case: &mut Builder, x: Value, terms: usize) -> Result<Vec<Value>> {
    case.magnitude = ((terms as f64).sqrt() / 3.0).max(1.0);
    let (dtype, shape) = (case.graph.dtype(x), case.graph.shape(x).to_vec());
    let bias = case.dense(dtype, &shape[shape.len() - 1..]);
    let x = case.graph.map(MapOp::Add, &[x, bias])?;
    Ok(vec![if dtype == DType::F32 { case.graph.cast(x, DType::F16)? } else { x }])
}

/// Each operand transposed and not, with K enough to wrap the pipeline stages; then gathered ones, and larger tiles.
pub fn matmuls(case: &mut Builder) -> Result<Vec<Value>> {
    let kinds = [
        ([1, 40, 328, 72], [false, false]),
        ([2, 40, 136, 24], [true, true]),
        ([1, 37, 75, 45], [false, true]),
        ([96, 56, 8, 56], [true, false]),
    ];
    let (dtype, round) = dtype_and_round(case);
    let ([batch, m, k, n], transposed) = kinds[round % kinds.len()];
    let a = matrix(case, dtype, &[batch, m, k], transposed[0])?;
    let b = matrix(case, dtype, &[batch, k, n], transposed[1])?;
    let x = case.graph.matmul(a, b)?;
    finish(case, x, k)
}

/// On a device with one core, these small images reach each of the large tiles.
pub fn convs(case: &mut Builder) -> Result<Vec<Value>> {
    // The last is wide enough for the largest tile of plain f32.
    let kinds = [(16, 104, true), (16, 56, false), (24, 112, false), (3, 64, true), (8, 200, true)];
    let (dtype, round) = dtype_and_round(case);
    let (channels, filters, constant) = kinds[round % kinds.len()];
    let x = case.dense(dtype, &[3.into(), Dim::symbol("n9"), Dim::symbol("n7"), channels.into()]);
    let w = case.array(dtype, &[filters, 3, 3, channels]);
    let w = if constant { case.graph.constant(w) } else { case.input(w) };
    let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
    let x = case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, w])?;
    finish(case, x, 9 * channels)
}

/// Heads of several sizes over several blocks of keys: with a mask, with none, and with keys stored by columns.
pub fn attention(case: &mut Builder) -> Result<Vec<Value>> {
    attention_alone(case).and_then(|x| finish(case, x, 1))
}

/// Those of [`attention`], and then those of [`band_attention`].
pub fn attention_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let y = if case.number < 9 { attention_alone(case)? } else { band_attention_alone(case)? };
    let gradients = gradients_of_attention(case, y)?;
    Ok(vec![if case.graph.dtype(y) == DType::F32 { case.graph.cast(gradients, DType::F16)? } else { gradients }])
}

fn attention_alone(case: &mut Builder) -> Result<Value> {
    let kinds = [[70, 150, 64, 64], [20, 70, 128, 128], [33, 72, 24, 40]];
    let (dtype, round) = dtype_and_round(case);
    let [m, n, head_dim, width] = kinds[round % kinds.len()];
    let by_columns = round % kinds.len() == 2;
    let rows = [case.dim(m, true), case.dim(n, !by_columns)];
    let q = case.dense(dtype, &[2.into(), rows[0].clone(), head_dim.into()]);
    let k = match by_columns {
        true => matrix(case, dtype, &[2, n, head_dim], true)?,
        false => case.dense(dtype, &[2.into(), rows[1].clone(), head_dim.into()]),
    };
    let v = case.dense(dtype, &[&dims(&[2]), &rows[1..], &dims(&[width])].concat());
    let mask = mask(case, dtype, &[m, n], f64::NEG_INFINITY)?;
    let bias = (round % kinds.len() == 0).then(|| case.input_as(&rows, mask));
    case.graph.attention([q, k, v], bias, 6.0 / (head_dim as f32).sqrt(), false)
}

/// Bands over whole, ragged and skipped blocks. On a device with one core, the first two take the larger tile.
pub fn band_attention(case: &mut Builder) -> Result<Vec<Value>> {
    band_attention_alone(case).and_then(|x| finish(case, x, 1))
}

fn band_attention_alone(case: &mut Builder) -> Result<Value> {
    let kinds = [[100, 230, 64], [120, 400, 32], [40, 330, 64], [150, 150, 32], [130, 200, 32]];
    let (dtype, round) = dtype_and_round(case);
    let [m, n, head_dim] = kinds[round % kinds.len()];
    let (queries, keys) = (case.dim(m, true), case.dim(n, true));
    let qkv = [&queries, &keys, &keys].map(|rows| case.dense(dtype, &[2.into(), rows.clone(), head_dim.into()]));
    let causal = BandMask::causal(&keys - &queries);
    let (band, bias) = match round % kinds.len() {
        0 => (causal, None),
        1 => (causal.with_window(260), None),
        2 => (causal.with_window(170), Some(padding(case, dtype, &keys, [0.0, f64::NEG_INFINITY])?)),
        // The first queries of one item see only padding, and then every key counts alike.
        3 => {
            let lowest = if dtype == DType::F16 { BandMask::HIGHEST_FILL } else { -2f32.powi(126) };
            (BandMask { fill: Real(lowest), ..causal }, Some(padding(case, dtype, &keys, [0.0, lowest.into()])?))
        }
        // The first queries see no key at all.
        _ => (BandMask { fill: Real(f32::MIN), ..BandMask::causal((-5).into()).with_window(40) }, None),
    };
    case.graph.banded_attention(qkv, bias, Some(band), 6.0 / (head_dim as f32).sqrt(), false)
}
