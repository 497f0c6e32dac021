//! Attention and rotary position embedding.

use super::prelude::*;
use super::shape::{Repeat, repeat};

/// `x` as `[batch, heads, sequence, size]`. With three axes its heads are side by side, and `count` names how many.
fn split_heads(cx: &mut Context, x: Value, count: &str) -> Step<Value> {
    let Ok([batch, sequence, width]) = cx.shape_of_rank(x) else {
        cx.irrelevant(count);
        return cx.shape_of_rank::<4>(x).map(|_| x);
    };
    let heads = Dim::from(cx.required::<usize>(count)?);
    let size = width.div_floor(&heads);
    let x = cx.graph.reshape(x, &[batch, sequence, heads, size])?;
    Ok(cx.graph.move_axis(x, 2, 1)?)
}

/// Undoes [`split_heads`] if `like` needed it.
fn join_heads(cx: &mut Context, x: Value, like: Value) -> Step<Value> {
    if cx.graph.rank(like) == 4 {
        return Ok(x);
    }
    let [batch, heads, sequence, size] = cx.shape_of_rank(x)?;
    let x = cx.graph.move_axis(x, 1, 2)?;
    Ok(cx.graph.reshape(x, &[batch, sequence, heads * size])?)
}

pub fn attention(cx: &mut Context) -> Step<Vec<Value>> {
    let query = cx.input(0)?;
    let q = split_heads(cx, query, "q_num_heads")?;
    let [_, heads, queries, size] = cx.shape_of_rank(q)?;
    let mut cached = |new: usize, past: usize| -> Step<[Value; 2]> {
        let new = split_heads(cx, cx.input(new)?, "kv_num_heads")?;
        let present = cx.graph.concat(&cx.optional(past).into_iter().chain([new]).collect::<Vec<_>>(), 2)?;
        let sharing = heads.div_floor(&cx.graph.shape(present)[1]);
        Ok([present, repeat(cx, present, 1, &sharing, Repeat::Each)?])
    };
    let ([present_key, k], [present_value, v]) = (cached(1, 4)?, cached(2, 5)?);
    let bias = bias(cx, cx.graph.dtype(q), &queries, &cx.shape(k)[2])?;
    let scale = cx.attribute("scale")?.map_or_else(|| known(&size).map(|size| (size as f64).sqrt().recip()), Ok)?;
    let (cap, stage) = (cx.get("softcap", 0.0)?, cx.get("qk_matmul_output_mode", 0i64)?);
    let precise = cx.attribute("softmax_precision")? == Some(DType::F64);

    let mut outputs = vec![present_key, present_value];
    let y = if cap <= 0.0 && !precise && !cx.wants_output(3) && cx.graph.dtype(v) == cx.graph.dtype(q) {
        cx.graph.attention([q, k, v], bias, scale as f32, false)?
    } else {
        let wide = if precise { DType::F64 } else { cx.graph.dtype(q).accumulator() };
        let (q, k, v) = (cx.graph.cast(q, wide)?, cx.graph.cast(k, wide)?, cx.graph.cast(v, wide)?);
        let k = cx.graph.transpose(k)?;
        let scores = mul(cx.graph.matmul(q, k)?, scale);
        let capped = if cap > 0.0 { mul(tanh(div(&scores, cap)), cap) } else { scores.clone() };
        let biased = cx.build(bias.into_iter().fold(capped.clone(), |scores, bias| add(scores, cast(bias, wide))))?;
        let weights = cx.graph.softmax(biased, 3)?;
        let stages = [scores, capped, biased.into(), weights.into()];
        let Some(shown) = usize::try_from(stage).ok().and_then(|stage| stages.get(stage)) else {
            return unsupported(format_args!("qk_matmul_output_mode {stage}"));
        };
        outputs.push(cx.narrow(shown, query)?);
        let y = cx.graph.matmul(weights, v)?;
        cx.narrow(y, query)?
    };
    outputs.insert(0, join_heads(cx, y, query)?);
    Ok(outputs)
}

/// The mask, causality and the keys' padding, as one term to add to the scores.
fn bias(cx: &mut Context, dtype: DType, queries: &Dim, keys: &Dim) -> Step<Option<Value>> {
    let (mut bias, mut allowed) = (None, Vec::new());
    if let Some(mut mask) = cx.optional(3) {
        let (last, is_bool) = (cx.graph.axis(mask, -1)?, cx.graph.dtype(mask) == DType::Bool);
        let len = cx.graph.shape(mask)[last].clone();
        if cx.opset >= 24 && !cx.assume(keys, &len, true) {
            let barred = cx.graph.scalar(cx.graph.dtype(mask), if is_bool { 0.0 } else { f64::NEG_INFINITY });
            mask = cx.graph.pad(mask, last, Dim::ZERO, keys - len, barred)?;
        }
        if is_bool {
            allowed.push(mask.into());
        } else {
            bias = Some(cx.graph.cast(mask, dtype)?);
        }
    }
    let columns = cx.graph.push(Op::Iota(keys.clone()), &[])?;
    if cx.get("is_causal", false)? {
        let rows = cx.graph.push(Op::Iota(queries.clone()), &[])?;
        let past = cx.optional(4).map_or(Dim::ZERO, |past| cx.graph.shape(past)[2].clone());
        allowed.push(less_equal(columns, add(cx.graph.unsqueeze(rows, 1)?, cx.size(&past)?)));
    }
    if let Some(lengths) = cx.optional(6) {
        let [batch] = cx.shape_of_rank(lengths)?;
        allowed.push(less(columns, cx.graph.reshape(lengths, &[batch, Dim::ONE, Dim::ONE, Dim::ONE])?));
    }
    let Some(allowed) = allowed.into_iter().reduce(and) else { return Ok(bias) };
    let bias = bias.unwrap_or_else(|| cx.graph.scalar(dtype, 0));
    cx.build(select(allowed, bias, f64::NEG_INFINITY)).map(Some)
}

pub fn rotary_embedding(cx: &mut Context) -> Step<Value> {
    let input = cx.input(0)?;
    let x = split_heads(cx, input, "num_heads")?;
    let x = cx.widen(x)?;
    let [batch, heads, sequence, size] = cx.shape_of_rank(x)?;
    let turned = match cx.get("rotary_embedding_dim", 0i64)? {
        0 => size.clone(),
        turned => turned.into(),
    };
    let pairs = turned.div_floor(&2.into());
    let mut table = |index: usize| -> Step<Value> {
        let mut table = cx.input(index)?;
        if let Some(positions) = cx.optional(3) {
            table = cx.graph.take(table, positions, 0)?;
        }
        cx.shape_of_rank::<3>(table)?;
        let table = cx.graph.unsqueeze(table, 1)?;
        cx.widen(table)
    };
    let (cosines, sines) = (table(1)?, table(2)?);

    // A pair is two neighbours, or one element from each half.
    let (offset, step, pair_axis) =
        if cx.get("interleaved", false)? { (Dim::ONE, 2, 4) } else { (pairs.clone(), 1, 3) };
    let first = cx.graph.slice(x, 3, Dim::ZERO, step, pairs.clone())?;
    let second = cx.graph.slice(x, 3, offset, step, pairs)?;
    let mut parts = Vec::new();
    for part in [sub(mul(first, cosines), mul(second, sines)), add(mul(first, sines), mul(second, cosines))] {
        let part = cx.build(part)?;
        parts.push(cx.graph.unsqueeze(part, pair_axis)?);
    }
    let joined = cx.graph.concat(&parts, pair_axis)?;
    let mut y = cx.graph.reshape(joined, &[batch, heads, sequence, turned.clone()])?;
    if turned != size {
        let rest = cx.graph.slice(x, 3, turned.clone(), 1, size - turned)?;
        y = cx.graph.concat(&[y, rest], 3)?;
    }
    let y = cx.narrow(y, input)?;
    join_heads(cx, y, input)
}
