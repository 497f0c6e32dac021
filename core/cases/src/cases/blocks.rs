//! What a GGUF model runs: weights in each block format, and attention over a KV cache of f16.

use tensorweft_graph::{Array, BandMask, BlockFormat, DType, Dim, Result, UnpackedBlock, Value, dims, f16};

use super::packed::lossless_activations;
use crate::Builder;

/// Any bytes but the halves, which keep weights near 1. One block in eight has a `d` of zero.
fn blocks(case: &mut Builder, format: BlockFormat, [rows, weights]: [usize; 2]) -> Result<Value> {
    let row_bytes = format.row_bytes(weights).expect("a row is whole blocks");
    let mut bytes: Vec<u8> = (0..rows * row_bytes).map(|_| case.rng.u8(..)).collect();
    let (mut block, mut floats) = (UnpackedBlock::new(format), vec![0.0; format.weights()]);
    for bytes in bytes.chunks_exact_mut(format.bytes()) {
        block.read(bytes);
        (block.d, block.dmin) = (f16::ONE, f16::ZERO);
        block.dequantise(&mut floats);
        let peak = floats.iter().fold(1f32, |peak, weight| peak.max(weight.abs()));
        block.d = f16::from_f32(if case.one_in(8) { 0.0 } else { case.pick(&[1.0, -0.7]) / peak });
        block.dmin = f16::from_f32(if format.has_mins() { (case.rng.f32() - 0.5) / 64.0 } else { 0.0 });
        block.write(bytes);
    }
    Ok(case.graph.constant(Array::from_vec(bytes, &[rows, row_bytes])?))
}

/// Each format under one row, and then under a few.
pub fn block_matmul(case: &mut Builder) -> Result<Vec<Value>> {
    product(case, [1, 3][case.number / BlockFormat::ALL.len() % 2]).map(|y| vec![y])
}

/// Each format under a tile of rows. Tensor cores take such weights as bf16, so the product has that precision.
pub fn block_tiles(case: &mut Builder) -> Result<Vec<Value>> {
    let y = product(case, 37)?;
    Ok(vec![case.graph.cast(y, DType::BF16)?])
}

/// The same in f32, which the CPU keeps.
pub(super) fn exact_block_tiles(case: &mut Builder) -> Result<Vec<Value>> {
    let rows = case.pick(&[7, 37, 70]);
    product(case, rows).map(|y| vec![y])
}

fn product(case: &mut Builder, m: usize) -> Result<Value> {
    let format = BlockFormat::ALL[case.number % BlockFormat::ALL.len()];
    let (k, n) = (format.weights() * case.pick(&[1, 2, 3]), case.size(70).max(1));
    let x = lossless_activations(case, DType::F32, [m, k])?;
    let blocks = blocks(case, format, [n, k])?;
    let weights = case.graph.dequantise_blocks(blocks, format)?;
    let weights = case.graph.transpose(weights)?;
    case.magnitude = (k as f64).sqrt();
    case.graph.matmul(x, weights)
}

/// Rows of an embedding table.
pub fn block_rows(case: &mut Builder) -> Result<Vec<Value>> {
    let format = BlockFormat::ALL[case.number % BlockFormat::ALL.len()];
    let table = blocks(case, format, [9, 2 * format.weights()])?;
    let ids = Array::from_vec((0..3).map(|_| case.rng.i64(0..9)).collect(), &[3])?;
    let ids = case.input_as(&case.dims(&[3], 1), ids);
    let rows = case.graph.take(table, ids, 0)?;
    Ok(vec![case.graph.dequantise_blocks(rows, format)?])
}

/// Queries of f32 in groups, from one a head to a prefill's many.
pub fn half_kv_attention(case: &mut Builder) -> Result<Vec<Value>> {
    let [queries, keys] =
        [[1, 300], [2, 7], [5, 140], [40, 75], [8, 129]][case.number % 5].map(|size| case.dim(size, true));
    let (group, size) = (case.pick(&[1, 3, 4]), case.pick(&[8, 20, 64]));
    let shape = |group: usize, tokens: &Dim| [&dims(&[2, group])[..], &[tokens.clone(), size.into()]].concat();
    let q = case.dense(DType::F32, &shape(group, &queries));
    let mut cache = || {
        let halves = case.dense(DType::F16, &shape(1, &keys));
        let floats = case.graph.cast(halves, DType::F32)?;
        case.graph.broadcast(floats, &shape(group, &keys))
    };
    let qkv = [q, cache()?, cache()?];
    let causal = BandMask::causal(&keys - &queries);
    let band = if case.one_in(3) { causal.with_window(33) } else { causal };
    Ok(vec![case.graph.banded_attention(qkv, None, Some(band), (size as f32).sqrt().recip(), false)?])
}
