//! The pieces of a language model's layer that the compiler recognises, as exporters spell them, and near misses.

use tensorweft_graph::MapOp::{Add, Mul, Neg, Sigmoid, Sub};
use tensorweft_graph::{Array, Composite, DType, Dim, NormKind, Op, Result, Value, WeightFormat, dims};

use crate::Builder;

/// KV heads that are repeated for the heads that share them.
pub fn grouped_attention(case: &mut Builder) -> Result<Vec<Value>> {
    let batch = case.dim(1 + case.number / 3 % 2, true);
    let queries = case.pick(&[1, 1, 7]);
    let keys = case.dim(9, true);
    let q = case.dense(DType::F32, &[batch.clone(), 6.into(), queries.into(), 8.into()]);
    let repeated = |case: &mut Builder| {
        let is_tiled = case.one_in(6);
        let is_time_first = case.one_in(3);
        let with_heads = |heads: &[usize]| match is_time_first {
            true => [&[batch.clone(), keys.clone()], &dims(heads)[..], &[8.into()]].concat(),
            false => [std::slice::from_ref(&batch), &dims(heads), &[keys.clone(), 8.into()]].concat(),
        };
        // The near miss repeats all heads in turn, not each.
        let (stored, spread) = if is_tiled { ([1, 2], [3, 2]) } else { ([2, 1], [2, 3]) };
        let x = case.dense(DType::F32, &with_heads(&stored));
        let x = case.graph.broadcast(x, &with_heads(&spread))?;
        let x = case.graph.reshape(x, &with_heads(&[6]))?;
        if is_time_first { case.graph.permute(x, &[0, 2, 1, 3]) } else { Ok(x) }
    };
    let (k, v) = (repeated(case)?, repeated(case)?);
    let bias = case.dense(DType::F32, &[queries.into(), keys.clone()]);
    // PyTorch transposes the keys as one batch of matrices.
    let flat = case.graph.reshape(k, &[&batch * 6, keys.clone(), 8.into()])?;
    let flat = case.graph.transpose(flat)?;
    let k = case.graph.reshape(flat, &[batch, 6.into(), 8.into(), keys])?;
    let scores = case.graph.matmul(q, k)?;
    let scores = case.graph.map(Add, &[scores, bias])?;
    let weights = case.graph.softmax(scores, 3)?;
    Ok(vec![case.graph.matmul(weights, v)?])
}

/// Rotary embedding of halves and of neighbours, through `rotate_half` or as two sums.
pub fn rotary(case: &mut Builder) -> Result<Vec<Value>> {
    let is_interleaved = case.number & 2 != 0;
    let as_sums = case.number & 4 != 0;
    let near_miss = (case.number >= 8).then_some(case.number % 3);
    let tokens = case.dim(1 + case.number % 3, true);
    let dtype = case.pick(&[DType::F32, DType::F32, DType::F16]);
    let x = case.dense(dtype, &[tokens.clone(), 3.into(), 20.into()]);
    let x = case.graph.cast(x, DType::F32)?;
    let x = case.graph.permute(x, &[1, 0, 2])?;
    let rotated = case.graph.slice(x, 2, Dim::ZERO, 1, 16.into())?;
    let (start, step) = if is_interleaved { (1, 2) } else { (8, 1) };
    let mut first = case.graph.slice(rotated, 2, Dim::ZERO, step, 8.into())?;
    let mut second = case.graph.slice(x, 2, (start + 2 * i64::from(near_miss == Some(0))).into(), step, 8.into())?;
    if near_miss == Some(1) {
        std::mem::swap(&mut first, &mut second);
    }
    let [cos, sin] = [(); 2].map(|()| case.dense(DType::F32, &[tokens.clone(), if as_sums { 8 } else { 16 }.into()]));
    let graph = &mut case.graph;
    let mut parts = if as_sums {
        let last_table = if near_miss == Some(2) { sin } else { cos };
        let terms = [[first, cos], [sin, second], [first, sin], [second, last_table]].map(|pair| graph.map(Mul, &pair));
        let [a, b, c, d] = terms;
        [graph.map(Sub, &[a?, b?])?, graph.map(Add, &[d?, c?])?]
    } else {
        [graph.map(Neg, &[second])?, if near_miss == Some(2) { second } else { first }]
    };
    if is_interleaved {
        parts = [graph.unsqueeze(parts[0], 3)?, graph.unsqueeze(parts[1], 3)?];
    }
    let joined = graph.concat(&parts, 2 + usize::from(is_interleaved))?;
    let mut y = graph.reshape(joined, &[3.into(), tokens, 16.into()])?;
    if !as_sums {
        let terms = [graph.map(Mul, &[rotated, cos])?, graph.map(Mul, &[y, sin])?];
        y = graph.map(Add, &terms)?;
    }
    Ok(vec![y])
}

/// A norm, gate and up, and a gated activation before the last matmul. With one row each map is a GEMV's prologue.
pub fn gated_mlp(case: &mut Builder) -> Result<Vec<Value>> {
    let rows = case.dim([1, 1, 1, 2, 1, 9][case.number % 6], true);
    let dtype = if case.number % 5 == 4 { DType::F16 } else { DType::F32 };
    let [width, hidden] = case.pick(&[[64, 96], [32, 34], [70, 1100]]);
    let x = case.dense(dtype, &[rows, width.into()]);
    let kind = case.pick(&[NormKind::Rms, NormKind::Layer]);
    let normal = case.graph.norm(kind, x, 1, 1e-3)?;
    let gain = case.weights(dtype, &[width.into()])?;
    let normal = case.graph.map(Mul, &[normal, gain])?;
    let gate = projection(case, normal, [width, hidden])?;
    let up = projection(case, normal, [width, hidden])?;
    let open = case.graph.map(Sigmoid, &[gate])?;
    let gate = case.graph.map(Mul, &[gate, open])?;
    let gated = case.graph.map(Mul, &[gate, up])?;
    let down = projection(case, gated, [hidden, width])?;
    let y = case.graph.map(Add, &[x, down])?;
    // A row that something else reads has to be stored.
    Ok([y].into_iter().chain(case.one_in(6).then_some(normal)).collect())
}

/// Mostly with 4-bit weights, of which only those with equal blocks can be merged.
fn projection(case: &mut Builder, x: Value, [k, columns]: [usize; 2]) -> Result<Value> {
    let dtype = case.graph.dtype(x);
    let by_column = |case: &mut Builder, array: Array| {
        let stored = case.graph.constant(array);
        case.graph.transpose(stored)
    };
    let spread = (k as f64).sqrt().recip();
    let y = if case.one_in(8) {
        let weights = case.array(dtype, &[columns, k]);
        let weights = by_column(case, weights)?;
        let y = case.graph.matmul(x, weights)?;
        case.graph.map_scalar(Mul, y, spread)?
    } else {
        let block = if case.one_in(8) { 16 } else { 32 };
        let shape = [columns, k.div_ceil(block)];
        let quants = (0..columns * k / 2).map(|_| case.rng.u8(..)).collect();
        let scales = (0..shape[0] * shape[1]).map(|_| case.rng.f32() * spread as f32 / 4.0).collect();
        let quants = by_column(case, Array::from_vec(quants, &[columns, k / 2])?)?;
        let scales = by_column(case, Array::from_vec(scales, &shape)?)?;
        let zeros = if case.one_in(3) {
            let zeros = (0..shape[0] * shape[1]).map(|_| f32::from(case.rng.u8(6..10))).collect();
            by_column(case, Array::from_vec(zeros, &shape)?)?
        } else {
            case.graph.full(DType::F32, 8, &dims(&[shape[1], shape[0]]))?
        };
        let composite = Composite::MatMul.quantised(WeightFormat::Uint4 { block });
        case.graph.push(Op::Composite(composite), &[x, quants, zeros, scales])?
    };
    if case.rng.bool() {
        return Ok(y);
    }
    let bias = case.array(dtype, &[columns]);
    let bias = case.graph.constant(bias);
    case.graph.map(Add, &[y, bias])
}

/// Two KV caches that are extended in place beside another map, which in the near miss reads one of them.
pub fn cache_updates(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = case.pick(&[DType::F32, DType::F16]);
    let size = case.pick(&[8, 5, 200]);
    let new = case.dim(case.number % 4, true);
    let x = case.dense(dtype, &[3.into(), new.clone(), size.into()]);
    let mut outputs = Vec::new();
    let mut last = x;
    for factor in [2, 3] {
        let kv_cache = case.dense(dtype, &dims(&[3, 12, size]));
        let source = if case.number % 3 == 2 { last } else { x };
        let part = case.graph.map_scalar(Mul, source, factor)?;
        let updated = case.graph.push(Op::Update { axis: 1, start: 7.into() }, &[kv_cache, part])?;
        last = case.graph.slice(updated, 1, 7.into(), 1, new.clone())?;
        outputs.push(updated);
    }
    outputs.push(case.graph.map(Neg, &[x])?);
    Ok(outputs)
}
