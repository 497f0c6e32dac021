//! Attention as a recurrence on one matrix a head.

use tensorweft_graph::Port;

use super::control::{at_iteration, length};
use super::prelude::*;

const STATE: usize = 3;
const DECAY: usize = 4;
const RATE: usize = 5;

pub fn linear_attention(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(RATE + 1)?;
    let rule = c.node.attributes.get("update_rule", "gated_delta")?;
    if [rule.contains("gated"), rule.contains("delta")] != [DECAY, RATE].map(|index| c.optional(index).is_some()) {
        return Err(Error::invalid(format!("the rule {rule:?} does not go with the decay and beta that are given")));
    }
    let operands: Vec<Option<Slot>> = (0..=RATE).map(|index| c.optional(index)).collect();
    let started = c.add(Import::Many(start), &operands, RATE + 1);
    let trip_count = c.one(length, &started[..STATE]);
    let results = c.repeat(
        trip_count,
        &started[STATE..=STATE],
        &[Some(Port::tensor("", DType::F32, None))],
        |c, iteration, state| {
            let now = |index: usize| {
                if index == STATE {
                    Some(state[0])
                } else {
                    operands[index].map(|_| c.one(at_iteration, &[started[index], iteration]))
                }
            };
            let inputs: Vec<Option<Slot>> = (0..=RATE).map(now).collect();
            Ok(c.add(Import::Many(step), &inputs, 2))
        },
    )?;
    Ok(c.add(Import::Many(finish), &[operands[0], operands[STATE], Some(results[0]), Some(results[1])], 2))
}

/// Each input in f32, as `[time, batch, heads, rows, columns]` that broadcast against the state as they are used.
fn start(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (heads, readers) = (cx.required::<usize>("kv_num_heads")?, cx.required::<usize>("q_num_heads")?);
    let ([batch, time, key_width], [.., value_width]) =
        (cx.shape_of_rank(cx.input(1)?)?, cx.shape_of_rank::<3>(cx.input(2)?)?);
    let [keys, values] = [key_width, value_width].map(|width| width.div_floor(&heads.into()));
    let (group, heads, zero) = (Dim::from(readers / heads), Dim::from(heads), cx.graph.scalar(DType::F32, 0));
    let mut results = Vec::new();
    for index in 0..=RATE {
        let Some(x) = cx.optional(index) else {
            results.push(zero);
            continue;
        };
        let (x, width) = (cx.graph.cast(x, DType::F32)?, cx.shape(x).pop().unwrap_or(Dim::ONE));
        let inner = match index {
            0 => [heads.clone(), group.clone(), keys.clone()],
            2 => [heads.clone(), Dim::ONE, values.clone()],
            STATE => {
                results.push(x);
                continue;
            }
            RATE => [width, Dim::ONE, Dim::ONE],
            _ => [heads.clone(), width.div_floor(&heads), Dim::ONE],
        };
        let split = cx.graph.reshape(x, &[&[batch.clone(), time.clone()], &inner[..]].concat())?;
        results.push(cx.graph.move_axis(split, 1, 0)?);
    }
    results[STATE] = cx.graph.broadcast(results[STATE], &[batch, heads, keys, values])?;
    Ok(results)
}

fn step(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (query, key, mut value, mut state) = (cx.input(0)?, cx.input(1)?, cx.input(2)?, cx.input(STATE)?);
    if let Some(decay) = cx.optional(DECAY) {
        state = cx.build(mul(state, exp(decay)))?;
    }
    if let Some(rate) = cx.optional(RATE) {
        let recalled = cx.graph.transpose(key).and_then(|key| cx.graph.matmul(key, state))?;
        value = cx.build(mul(rate, sub(value, recalled)))?;
    }
    let state = cx.build(add(state, mul(key, value)))?;
    Ok(vec![state, cx.graph.matmul(query, state)?])
}

fn finish(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (query, state) = (cx.input(0)?, cx.input(2)?);
    let ([batch, time, _], [_, _, keys, values]) = (cx.shape_of_rank(query)?, cx.shape_of_rank(state)?);
    let scale = match cx.get("scale", 0.0)? {
        0.0 => (known(&keys)? as f64).sqrt().recip(),
        scale => scale,
    };
    let outputs = cx.graph.reshape(cx.input(3)?, &[time, batch, values * cx.required::<usize>("q_num_heads")?])?;
    let outputs = cx.graph.move_axis(outputs, 0, 1)?;
    Ok(vec![cx.narrow(mul(outputs, scale), query)?, cx.narrow(state, cx.optional(1).unwrap_or(query))?])
}
