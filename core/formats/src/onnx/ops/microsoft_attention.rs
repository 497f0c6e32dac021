//! The attention ops of the domain `com.microsoft`.

use tensorweft_graph::{BandMask, NormKind};

use super::attention::{for_each_head, join_heads, rotated, split_heads};
use super::integer::{integer_matmul, rescaled};
use super::prelude::*;

/// Here zero asks for the usual scale.
fn scale(cx: &Context, q: Value) -> ImportResult<f64> {
    match cx.get("scale", 0.0)? {
        0.0 => Ok((known(&cx.graph.shape(q)[3])? as f64).sqrt().recip()),
        scale => Ok(scale),
    }
}

/// Cuts the last axis into parts of these sizes.
fn cut<const N: usize>(cx: &mut Context, x: Value, sizes: [Dim; N]) -> ImportResult<[Value; N]> {
    let (last, mut start, mut parts) = (cx.graph.axis(x, -1)?, Dim::ZERO, [x; N]);
    if !cx.graph.assume_equal(&sizes.iter().sum(), &cx.shape(x)[last]) {
        return invalid(format!("{} does not hold parts of {}", cx.graph.ty(x), List(&sizes)));
    }
    for (part, size) in parts.iter_mut().zip(sizes) {
        *part = cx.graph.slice(x, last, start.clone(), 1, size.clone())?;
        start = start + size;
    }
    Ok(parts)
}

/// `x` without `axis`, at one position of it.
fn pick(cx: &mut Context, x: Value, axis: usize, position: usize) -> ImportResult<Value> {
    let part = cx.graph.slice(x, axis, position.into(), 1, Dim::ONE)?;
    Ok(cx.graph.squeeze(part, &[axis])?)
}

/// One number for each item of the batch, in i64, shaped to broadcast against scores.
fn per_item(cx: &mut Context, numbers: Value) -> ImportResult<Value> {
    let lined_up = cx.graph.reshape(numbers, &[cx.graph.ty(numbers).count(), Dim::ONE, Dim::ONE, Dim::ONE])?;
    Ok(cx.graph.cast(lined_up, DType::I64)?)
}

/// Attention over heads that are split, under a mask of keys in any of its forms, a bias and causality.
fn masked(cx: &mut Context, [q, k, v]: [Value; 3], [mask, bias, past]: [Option<Value>; 3]) -> ImportResult<Value> {
    let ([batch, _, _, _], [_, _, keys, _], dtype) = (cx.shape_of_rank(q)?, cx.shape_of_rank(k)?, cx.graph.dtype(q));
    let (columns, zero) = (cx.graph.push(Op::Iota(keys.clone()), &[])?, cx.graph.scalar(dtype, 0));
    let (mut bias, filter) = (bias.map(Formula::from), cx.get("mask_filter_value", -10_000.0)?);
    if let Some(mask) = mask {
        let allowed = match &cx.shape(mask)[..] {
            [len] => {
                let ends = cx.graph.slice(mask, 0, Dim::ZERO, 1, batch.clone())?;
                let before_end = less(columns, per_item(cx, ends)?);
                // Twice as many numbers as items are the ends and then the starts.
                if *len == &batch * 2 {
                    let starts = cx.graph.slice(mask, 0, batch.clone(), 1, batch)?;
                    and(before_end, less_equal(per_item(cx, starts)?, columns))
                } else if cx.graph.assume_equal(len, &batch) {
                    before_end
                } else {
                    return unsupported(format_args!("a mask of {len} numbers for a batch of {batch}"));
                }
            }
            [items, len] => less(0.0, cx.graph.reshape(mask, &[items.clone(), Dim::ONE, Dim::ONE, len.clone()])?),
            [_, _, _] => less(0.0, cx.graph.unsqueeze(mask, 1)?),
            _ => return unsupported(format_args!("a mask of {}", cx.graph.ty(mask))),
        };
        let term = select(allowed, zero, filter);
        bias = Some(bias.map_or(term.clone(), |bias| add(bias, term)));
    }
    let mut band = None;
    if cx.get("unidirectional", false)? {
        let held = past.map_or(Dim::ZERO, |past| cx.graph.shape(past)[cx.graph.rank(past) - 2].clone());
        let queries = cx.graph.shape(q)[2].clone();
        if &held + &queries == keys {
            band = Some(BandMask::causal(held));
        } else {
            // ONNX Runtime never masks the last query, which shows where there are more new keys than queries.
            let rows = cx.graph.iota_along(q, 2)?;
            let seen = or(less_equal(columns, add(rows, cx.size(&held)?)), equal(add(rows, 1.0), cx.size(&queries)?));
            bias = Some(select(seen, bias.unwrap_or(zero.into()), f64::NEG_INFINITY));
        }
    }
    let bias = bias.map(|bias| cx.build(bias)).transpose()?;
    let y = cx.graph.banded_attention([q, k, v], bias, band, scale(cx, q)? as f32, false)?;
    let flat = cx.graph.scalar(dtype, 0);
    join_heads(cx, y, flat)
}

fn after(cx: &mut Context, past: Option<Value>, new: Value) -> ImportResult<Value> {
    Ok(cx.graph.concat(&past.into_iter().chain([new]).collect::<Vec<_>>(), 2)?)
}

/// It has its own projection, and its keys and values are cached as one tensor.
pub fn packed(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let projected = cx.graph.matmul(cx.input(0)?, cx.input(1)?)?;
    after_projection(cx, projected, [3, 5, 4].map(|index| cx.optional(index)))
}

/// The same with a projection of integers.
pub fn quantised_packed(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let sums = integer_matmul(cx, [cx.input(0)?, cx.input(1)?], [cx.optional(6), cx.optional(7)])?;
    let projected = rescaled(cx, sums, [cx.input(3)?, cx.input(4)?]).and_then(|real| cx.narrow(real, cx.input(2)?))?;
    after_projection(cx, projected, [cx.optional(5), None, cx.optional(8)])
}

fn after_projection(
    cx: &mut Context,
    projected: Value,
    [mask, bias, past]: [Option<Value>; 3],
) -> ImportResult<Vec<Value>> {
    if cx.get("do_rotary", false)? || cx.get("past_present_share_buffer", false)? {
        return unsupported("do_rotary or past_present_share_buffer");
    }
    cx.irrelevant("rotary_embedding_dim");
    let projected = cx.build(cx.optional(2).into_iter().fold(projected.into(), add))?;
    let [_, _, width] = cx.shape_of_rank(projected)?;
    let sizes = match cx.get::<&[i64]>("qkv_hidden_sizes", &[])? {
        &[q, k, v] => [q, k, v].map(Dim::from),
        _ => [(); 3].map(|()| width.div_floor(&3.into())),
    };
    let mut qkv = cut(cx, projected, sizes)?;
    for (position, x) in qkv.iter_mut().enumerate() {
        let past = past.filter(|_| position > 0).map(|past| pick(cx, past, 0, position - 1)).transpose()?;
        *x = split_heads(cx, *x, "num_heads").and_then(|new| after(cx, past, new))?;
    }
    let mut outputs = vec![masked(cx, qkv, [mask, bias, past])?];
    if cx.wants_output(1) {
        let both = [cx.graph.unsqueeze(qkv[1], 0)?, cx.graph.unsqueeze(qkv[2], 0)?];
        outputs.push(cx.graph.concat(&both, 0)?);
    }
    Ok(outputs)
}

pub fn multi_head(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (query, heads) = (cx.input(0)?, cx.required::<usize>("num_heads")?);
    let unpacked = |cx: &mut Context, x: Value, position: usize| -> ImportResult<Value> {
        let [batch, sequence, heads, _, size] = cx.shape_of_rank(x)?;
        let part = pick(cx, x, 3, position)?;
        Ok(cx.graph.reshape(part, &[batch, sequence, heads * size])?)
    };
    let mut qkv = match (cx.optional(1), cx.optional(2)) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(both), None) => [query, unpacked(cx, both, 0)?, unpacked(cx, both, 1)?],
        (None, _) => [unpacked(cx, query, 0)?, unpacked(cx, query, 1)?, unpacked(cx, query, 2)?],
    };
    if let Some(bias) = cx.optional(3) {
        let widths = qkv.map(|x| cx.shape(x).pop().unwrap_or(Dim::ONE) * if cx.graph.rank(x) == 4 { heads } else { 1 });
        // Keys and values that are split already have had their bias.
        for (x, bias) in qkv.iter_mut().zip(cut(cx, bias, widths)?) {
            *x = if cx.graph.rank(*x) == 4 { *x } else { cx.build(add(*x, bias))? };
        }
    }
    for (x, past) in qkv.iter_mut().zip([None, cx.optional(6), cx.optional(7)]) {
        *x = split_heads(cx, *x, "num_heads").and_then(|new| after(cx, past, new))?;
    }
    Ok(vec![masked(cx, qkv, [4, 5, 6].map(|index| cx.optional(index)))?, qkv[1], qkv[2]])
}

/// Rotates `x`, whose heads are split, by the rows at `positions[batch, sequence]` of the tables from input `first` on.
fn rotated_at(cx: &mut Context, x: Value, positions: Value, first: usize, interleaved: &str) -> ImportResult<Value> {
    let [rows, pairs] = cx.shape_of_rank(cx.input(first)?)?;
    let positions = super::index::checked(cx, positions, &rows)?;
    let tables = [cx.graph.take(cx.input(first)?, positions, 0)?, cx.graph.take(cx.input(first + 1)?, positions, 0)?];
    let options = ops::RopeOptions { interleaved: cx.get(interleaved, false)?, rotary_dim: Some(pairs * 2) };
    rotated(cx, x, tables, &options)
}

pub fn rotary_embedding(cx: &mut Context) -> ImportResult<Value> {
    let (input, mut positions, [_, pairs]) = (cx.input(0)?, cx.input(1)?, cx.shape_of_rank(cx.input(2)?)?);
    if cx.get("is_packed_batching", false)? || cx.get("scale", 1.0)? != 1.0 {
        return unsupported("is_packed_batching or a scale");
    }
    let rotary_dim = cx.get("rotary_embedding_dim", 0i64)?;
    if rotary_dim != 0 && !cx.graph.assume_equal(&rotary_dim.into(), &(&pairs * 2)) {
        return invalid(format!("it rotates {rotary_dim} elements, and its tables have {pairs} pairs"));
    }
    let x = match (cx.get("num_heads", 0i64)?, &cx.shape(input)[..]) {
        (0, [batch, sequence, width]) => {
            let split = cx
                .graph
                .reshape(input, &[batch.clone(), sequence.clone(), width.div_floor(&(&pairs * 2)), pairs * 2])?;
            cx.graph.move_axis(split, 2, 1)?
        }
        _ => split_heads(cx, input, "num_heads")?,
    };
    if cx.graph.rank(positions) < 2 {
        let steps =
            cx.graph.push(Op::Iota(cx.shape(x).swap_remove(2)), &[]).and_then(|steps| cx.graph.unsqueeze(steps, 0))?;
        positions = cx.build(add(steps, positions))?;
    }
    let y = rotated_at(cx, x, positions, 2, "interleaved")?;
    join_heads(cx, y, input)
}

/// Each item of the batch has its own length, and its new keys go right after its old ones. A layer that shares
/// another's KV cache has no new keys: those of its queries are the last in the cache already.
pub fn grouped(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (query, heads, shared) =
        (cx.input(0)?, cx.required::<usize>("num_heads")?, cx.required::<usize>("kv_num_heads")?);
    let [_, queries, width] = cx.shape_of_rank(query)?;
    let size = width.div_floor(&(Dim::from(heads) + shared + shared));
    let [q, k, v] = match cx.optional(1) {
        Some(key) => [query, key, cx.input(2)?],
        None => cut(cx, query, [&size * heads, &size * shared, &size * shared])?,
    };
    let (mut q, mut k, v) =
        (split_heads(cx, q, "num_heads")?, split_heads(cx, k, "kv_num_heads")?, split_heads(cx, v, "kv_num_heads")?);
    q = normalised(cx, q, 14, "q_norm_epsilon")?;
    k = normalised(cx, k, 15, "k_norm_epsilon")?;
    let held = cx.optional(3).map_or(Ok(Dim::ZERO), |past| cx.shape_of_rank(past).map(|[_, _, held, _]| held))?;
    let (total, lasts) = (cx.dim(cx.input(6)?)?, cx.input(5)?);
    let new_keys = cx.graph.shape(k)[2].clone();
    let shares_cache = new_keys == 0 && queries != 0;
    if shares_cache && !cx.graph.assume_at_most(&total, &held) {
        return invalid(format!("it has no new keys, and its KV cache holds {held} of {total}"));
    }
    if !shares_cache && !cx.graph.assume_equal(&new_keys, &queries) {
        return invalid(format!("it has {new_keys} new keys for {queries} queries"));
    }
    let lasts_known = cx.peek_sizes(lasts).is_some_and(|lasts| lasts.iter().all(|last| last + 1 == total));
    let appends = !shares_cache && total == &held + &queries && (held == 0 || lasts_known);
    let (count, rows) = (cx.size(&queries)?, cx.graph.iota_along(q, 2)?);
    let before = if appends {
        cx.size(&held)?
    } else {
        per_item(cx, lasts).and_then(|lasts| cx.build(max(sub(add(lasts, 1.0), count), 0.0)))?
    };
    let rows = cx.build(add(rows, before))?;

    if cx.get("do_rotary", false)? {
        let row_positions = cx.graph.squeeze(rows, &[1, 3])?;
        let positions = cx.optional(9).unwrap_or(row_positions);
        q = rotated_at(cx, q, positions, 7, "rotary_interleaved")?;
        if !shares_cache {
            k = rotated_at(cx, k, positions, 7, "rotary_interleaved")?;
        }
    } else {
        cx.irrelevant("rotary_interleaved");
        [7, 8, 9].into_iter().for_each(|unused| _ = cx.optional(unused));
    }
    let len = if !shares_cache && cx.assume(&held, &total, true) { total } else { held.clone() };
    let (columns, start) = (cx.graph.push(Op::Iota(len.clone()), &[])?, cx.size(&held)?);
    let mut present = match shares_cache {
        true => [cx.input(3)?, cx.input(4)?],
        false => [after(cx, cx.optional(3), k)?, after(cx, cx.optional(4), v)?],
    };
    for joined in present.iter_mut().filter(|_| !appends && !shares_cache) {
        let (places, mut shape) = (cx.graph.unsqueeze(columns, 1)?, cx.shape(*joined));
        let from = cx.build(select(less(places, before), places, add(sub(places, before), start)))?;
        shape[2] = len.clone();
        let from = cx.graph.broadcast(from, &shape)?;
        *joined = cx.graph.push(Op::Gather { axis: 2 }, &[*joined, from])?;
    }

    let window = Some(cx.get("local_window_size", -1i64)?).filter(|&window| window >= 0);
    let is_causal = cx.get("causal", true)?;
    if !is_causal && window.is_some() {
        return invalid("it has a sliding window, and is not causal");
    }
    let (mut bias, mut band) = (cx.optional(10), None);
    if appends {
        let causal = BandMask::causal(held);
        band = is_causal.then(|| if let Some(window) = window { causal.with_window(window) } else { causal });
    } else {
        // The bias ends with the keys, where the cache may have room to spare.
        if let Some(given) = &mut bias {
            let [_, _, _, width] = cx.shape_of_rank(*given)?;
            if width != len && width != 1 {
                let zero = cx.graph.scalar(cx.graph.dtype(*given), 0);
                *given = cx.graph.pad(*given, 3, Dim::ZERO, &len - width, zero)?;
            }
        }
        let last_key = if is_causal { rows } else { per_item(cx, lasts)? };
        let mut allowed = less_equal(columns, last_key);
        if let Some(window) = window {
            allowed = and(allowed, less(sub(rows, window as f64), columns));
        }
        let given = bias.unwrap_or_else(|| cx.graph.scalar(cx.graph.dtype(q), 0));
        bias = Some(cx.build(select(allowed, given, f64::NEG_INFINITY))?);
    }
    let (k, v) = (for_each_head(cx, present[0], &heads.into())?, for_each_head(cx, present[1], &heads.into())?);
    let y = with_sink(cx, [q, k, v], bias, band)?;
    Ok(vec![join_heads(cx, y, query)?, present[0], present[1]])
}

/// Each head after an RMS norm, if there is a weight for that at input `index`.
fn normalised(cx: &mut Context, x: Value, index: usize, own_epsilon: &str) -> ImportResult<Value> {
    let epsilon: f64 = cx.get(own_epsilon, cx.get("qk_norm_epsilon", 1e-6)?)?;
    let Some(weight) = cx.optional(index) else { return Ok(x) };
    let (wide, weight) = (cx.widen(x)?, cx.widen(weight)?);
    let normal = cx.graph.norm(NormKind::Rms, wide, 3, epsilon as f32)?;
    cx.narrow(mul(normal, weight), x)
}

/// Attention whose scores may be capped, and may compete with one more that has no value.
fn with_sink(
    cx: &mut Context,
    [q, k, v]: [Value; 3],
    bias: Option<Value>,
    band: Option<BandMask>,
) -> ImportResult<Value> {
    let (scale, cap, smooth) = (scale(cx, q)?, cx.get("softcap", 0.0)?, cx.get("smooth_softmax", 0i64)? == 1);
    let sink = cx.optional(11).or_else(|| smooth.then(|| cx.graph.scalar(DType::F32, 0)));
    if cap <= 0.0 && sink.is_none() {
        return Ok(cx.graph.banded_attention([q, k, v], bias, band, scale as f32, false)?);
    }
    let (wide, keys, values) = (cx.widen(q)?, cx.widen(k)?, cx.widen(v)?);
    let (dtype, keys) = (cx.graph.dtype(wide), cx.graph.transpose(keys)?);
    let scores = mul(cx.graph.matmul(wide, keys)?, scale);
    let capped = if cap > 0.0 { mul(tanh(div(scores, cap)), cap) } else { scores };
    let bias = cx.graph.whole_bias([q, k], bias, band.as_ref())?;
    let mut scores = cx.build(bias.into_iter().fold(capped, add))?;
    let [batch, heads, queries, count] = cx.shape_of_rank(scores)?;
    if let Some(sink) = sink {
        let sink = cx
            .graph
            .cast(sink, dtype)
            .and_then(|sink| cx.graph.reshape(sink, &[cx.graph.ty(sink).count(), Dim::ONE, Dim::ONE]))?;
        let sink = cx.graph.broadcast(sink, &[batch, heads, queries, Dim::ONE])?;
        scores = cx.graph.concat(&[scores, sink], 3)?;
    }
    let weights = cx.graph.softmax(scores, 3).and_then(|weights| cx.graph.slice(weights, 3, Dim::ZERO, 1, count))?;
    let y = cx.graph.matmul(weights, values)?;
    cx.narrow(y, q)
}
