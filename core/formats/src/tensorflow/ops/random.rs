//! Random numbers. They have TensorFlow's distributions, and not its sequences.

use super::prelude::*;
use crate::onnx::builder::Draft;

/// One normal number in 22 is more than two deviations out, so all of these are for one element in 10⁸.
const TRIES: usize = 6;

/// Gives `node` the op's seeds, unless both are zero, which asks for new numbers in each process.
fn seeded<'a>(c: &Call<'a>, node: Draft<'a>, attempt: usize) -> Result<Draft<'a>> {
    let seeds = [c.int("seed", 0)?, c.int("seed2", 0)?];
    if seeds == [0, 0] {
        return Ok(node);
    }
    // ONNX's seed is an f32, which holds 24 bits.
    let mix = |hash: u64, seed: i64| (hash.rotate_left(32) ^ seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = seeds.into_iter().chain([attempt as i64]).fold(0, mix);
    Ok(node.float("seed", (hash >> 40) as f64))
}

fn draw<'a>(c: &Call<'a>, shape: Value<'a>, dtype: DType, op: &'static str, attempt: usize) -> Result<Value<'a>> {
    let like = shape.builder.scalar(dtype, 0.0).expand(shape.list());
    Ok(seeded(c, like.node(op, &[]), attempt)?.one())
}

pub fn floats<'a>(c: &Call<'a>, op: &'static str) -> Result<Value<'a>> {
    draw(c, c.only()?, c.dtype("dtype", DType::F32)?, op, 0)
}

pub fn integers<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [shape, low, high] = c.operands()?;
    let steps = draw(c, shape, DType::F32, "RandomUniformLike", 0)? * (high - low).cast(DType::F32);
    Ok((low + steps.cast(low.dtype())).min(high - 1.0))
}

pub fn truncated<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let normal = |attempt| draw(c, c.only()?, c.dtype("dtype", DType::F32)?, "RandomNormalLike", attempt);
    let mut kept = normal(0)?;
    for attempt in 1..TRIES {
        kept = kept.unless(kept.map("Abs").greater(2.0), normal(attempt)?);
    }
    Ok(kept.clip(-2.0, 2.0))
}

pub fn classes<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [logits, count] = c.operands()?;
    let drawn = seeded(c, logits.node("Multinomial", &[]), 0)?.int("sample_size", count.fixed_int()?);
    Ok(drawn.dtype("dtype", c.dtype("output_dtype", DType::I64)?).one())
}
