//! Attention and rotary position embedding.

use tensorweft_graph::BandMask;

use super::prelude::*;

/// `x` as `[batch, heads, sequence, size]`. With three axes its heads are side by side, and `count` names how many.
pub fn split_heads(cx: &mut Context, x: Value, count: &str) -> ImportResult<Value> {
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
pub fn join_heads(cx: &mut Context, x: Value, like: Value) -> ImportResult<Value> {
    if cx.graph.rank(like) == 4 {
        return Ok(x);
    }
    let [batch, heads, sequence, size] = cx.shape_of_rank(x)?;
    let x = cx.graph.move_axis(x, 1, 2)?;
    Ok(cx.graph.reshape(x, &[batch, sequence, heads * size])?)
}

/// Keys or values, with each head repeated for the query heads that share it.
pub fn for_each_head(cx: &mut Context, x: Value, heads: &Dim) -> ImportResult<Value> {
    let [_, kv_heads, _, _] = cx.shape_of_rank(x)?;
    Ok(ops::repeat_interleave(cx.graph, x, 1, &heads.div_floor(&kv_heads))?)
}

/// The attribute, or the usual scale for heads of this size.
pub fn scale(cx: &Context, size: &Dim) -> ImportResult<f64> {
    cx.attribute("scale")?.map_or_else(|| known(size).map(|size| (size as f64).sqrt().recip()), Ok)
}

/// Attention with the node's own graphs applied to the scores and to the weights.
pub fn flexible(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(3)?;
    let (q, k, v) = (c.input(0)?, c.input(1)?, c.input(2)?);
    let modified = |c: &mut Composer, name: &str, x: Slot| match c.node.body(name) {
        Ok(body) => c.splice(body, &[x])?.pop().ok_or_else(|| Error::invalid(format!("{name} has no output"))),
        Err(_) => Ok(x),
    };
    let score = |cx: &mut Context| {
        let (q, [_, heads, _, size]) = (cx.input(0)?, cx.shape_of_rank(cx.input(0)?)?);
        let (k, dtype) = (for_each_head(cx, cx.input(1)?, &heads)?, cx.graph.dtype(q).accumulator());
        let (q, k) = (cx.widen(q)?, cx.graph.transpose(k).and_then(|k| cx.graph.cast(k, dtype))?);
        let scores = mul(cx.graph.matmul(q, k)?, scale(cx, &size)?);
        cx.build(cast(scores, cx.get("softmax_precision", dtype)?))
    };
    let mix = |cx: &mut Context| {
        let (weights, [_, heads, _, _]) = (cx.input(0)?, cx.shape_of_rank(cx.input(0)?)?);
        let v = for_each_head(cx, cx.input(1)?, &heads)?;
        let y = cx.graph.cast(v, cx.graph.dtype(weights)).and_then(|v| cx.graph.matmul(weights, v))?;
        cx.narrow(y, v)
    };
    let scores = c.one(score, &[q, k]);
    let scores = modified(c, "score_mod", scores)?;
    let weights = c.one(|cx| Ok(cx.graph.softmax(cx.input(0)?, 3)?), &[scores]);
    let weights = modified(c, "prob_mod", weights)?;
    Ok(vec![c.one(mix, &[weights, v])])
}

pub fn attention(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let query = cx.input(0)?;
    let q = split_heads(cx, query, "q_num_heads")?;
    let [_, heads, _, size] = cx.shape_of_rank(q)?;
    let mut cached = |new: usize, past: usize| -> ImportResult<[Value; 2]> {
        let new = split_heads(cx, cx.input(new)?, "kv_num_heads")?;
        let present = cx.graph.concat(&cx.optional(past).into_iter().chain([new]).collect::<Vec<_>>(), 2)?;
        Ok([present, for_each_head(cx, present, &heads)?])
    };
    let ([present_key, k], [present_value, v]) = (cached(1, 4)?, cached(2, 5)?);
    let past = cx.optional(4).map_or(Dim::ZERO, |past| cx.graph.shape(past)[2].clone());
    let [left, right] = reach(cx)?;
    // With the keys' lengths, each item's queries are the last of its own keys.
    let is_ragged = cx.optional(6).is_some() && cx.optional(4).is_none();
    let given = bias(cx, [q, k], if is_ragged { [left, right] } else { [None; 2] })?;
    let band = (!is_ragged && left.or(right).is_some()).then(|| BandMask {
        first: left.map(|keys| &past - keys),
        last: right.map(|keys| &past + keys),
        ..BandMask::causal(Dim::ZERO)
    });
    let bias = cx.graph.whole_bias([q, k], given, band.as_ref())?;
    let scale = scale(cx, &size)?;
    let (cap, stage) = (cx.get("softcap", 0.0)?, cx.get("qk_matmul_output_mode", 0i64)?);
    let precise = cx.attribute("softmax_precision")? == Some(DType::F64);

    let mut outputs = vec![present_key, present_value];
    let y = if cap <= 0.0 && !precise && !cx.wants_output(3) && cx.graph.dtype(v) == cx.graph.dtype(q) {
        cx.graph.banded_attention([q, k, v], given, band, scale as f32, false)?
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
    // A query that may see no key gives zeros, as in ONNX Runtime. Causality alone never bars them all.
    let y = match bias.filter(|_| cx.optional(3).or(cx.optional(6)).is_some() || left.is_some()) {
        Some(bias) => {
            let best = cx.graph.reduce(ReduceOp::Max, bias, &[cx.graph.axis(bias, -1)?])?;
            cx.build(select(equal(best, f64::NEG_INFINITY), 0.0, y))?
        }
        None => y,
    };
    outputs.insert(0, join_heads(cx, y, query)?);
    Ok(outputs)
}

/// How many keys before its own, and after it, a query sees. `None` is all.
fn reach(cx: &Context) -> ImportResult<[Option<i64>; 2]> {
    let window = |name| match cx.get(name, -1i64)? {
        -1 => Ok(None),
        keys @ 0.. => Ok(Some(keys.min(i32::MAX.into()))),
        keys => invalid(format!("{name} is {keys}, and must be -1 or more")),
    };
    let [left, right] = [window("left_window_size")?, window("right_window_size")?];
    Ok([left, if cx.get("is_causal", false)? { Some(0) } else { right }])
}

/// The mask, the keys' padding, and a reach that counts from the start of that padding, as one term for the scores.
fn bias(cx: &mut Context, [q, k]: [Value; 2], [left, right]: [Option<i64>; 2]) -> ImportResult<Option<Value>> {
    let (dtype, keys) = (cx.graph.dtype(q), &cx.shape(k)[2]);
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
    if let Some(lengths) = cx.optional(6) {
        let [batch] = cx.shape_of_rank(lengths)?;
        let lengths = cx.graph.reshape(lengths, &[batch, Dim::ONE, Dim::ONE, Dim::ONE])?;
        let own_key = add(cx.graph.iota_along(q, 2)?, sub(lengths, cx.size(&cx.shape(q)[2])?));
        allowed.push(less(columns, lengths));
        allowed.extend(left.map(|keys| less_equal(sub(&own_key, keys as f64), columns)));
        allowed.extend(right.map(|keys| less_equal(columns, add(&own_key, keys as f64))));
    }
    let Some(allowed) = allowed.into_iter().reduce(and) else { return Ok(bias) };
    let bias = bias.unwrap_or_else(|| cx.graph.scalar(dtype, 0));
    cx.build(select(allowed, bias, f64::NEG_INFINITY)).map(Some)
}

pub fn rotary_embedding(cx: &mut Context) -> ImportResult<Value> {
    let input = cx.input(0)?;
    let x = split_heads(cx, input, "num_heads")?;
    let rotary_dim = match cx.get("rotary_embedding_dim", 0i64)? {
        0 => None,
        rotary_dim => Some(rotary_dim.into()),
    };
    let mut table = |index: usize| -> ImportResult<Value> {
        let mut table = cx.input(index)?;
        if let Some(positions) = cx.optional(3) {
            let positions = cx.graph.in_range(table, positions, 0)?;
            table = cx.graph.take(table, positions, 0)?;
        }
        Ok(table)
    };
    let tables = [table(1)?, table(2)?];
    let options = ops::RopeOptions { interleaved: cx.get("interleaved", false)?, rotary_dim };
    let y = rotated(cx, x, tables, &options)?;
    join_heads(cx, y, input)
}

/// RoPE of `x`, whose heads are split, by cosines and sines that are `[batch, sequence, pairs]`.
pub fn rotated(cx: &mut Context, x: Value, tables: [Value; 2], options: &ops::RopeOptions) -> ImportResult<Value> {
    let [cosines, sines] = tables.map(|table| {
        ops::shape_of_rank::<3>(cx.graph, table)?;
        cx.graph.unsqueeze(table, 1)
    });
    Ok(ops::rope(cx.graph, x, cosines?, sines?, options)?)
}
