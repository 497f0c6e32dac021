//! Random numbers from a key, which is u32 `[2]`. Each is a hash of the key and its position, so the same key gives the
//! same numbers on every device.

use std::f64::consts::{SQRT_2, TAU};

use tensorweft_graph::formula::*;
use tensorweft_graph::{DType, Dim, Error, Graph, Misuse, Op, ReduceOp, Result, Value, dims};

use crate::check::invalid;
use crate::math::Math;

/// What a key's numbers are drawn for. The streams of one key are independent.
#[derive(Clone, Copy)]
struct Stream(u32);

const KEYS: Stream = Stream(0);
/// Each takes the next too, for 64 bits.
const FIRST: Stream = Stream(1);
const SECOND: Stream = Stream(3);

/// `seed` is a key already, or one integer.
pub fn key(graph: &mut Graph, seed: Value) -> Result<Value> {
    if graph.dtype(seed) == DType::U32 && graph.shape(seed) == dims(&[2]) {
        return Ok(seed);
    }
    if !graph.dtype(seed).is_integer() || graph.rank(seed) != 0 {
        return Err(Error::invalid(format!("{} is no key", graph.ty(seed)))
            .with_help("give a whole number, or one row of what `split` gives"));
    }
    let word = cast(seed, DType::U64);
    let halves = [&word, &shift_right(&word, 32.0)].map(|half| graph.formula(cast(half, DType::U32)));
    let [low, high] = halves;
    graph.stack(&[low?, high?], 0)
}

/// `count` further keys, as rows.
pub fn split(graph: &mut Graph, key: Value, count: Dim) -> Result<Value> {
    bits(graph, key, KEYS, &[count, 2.into()])
}

fn bits(graph: &mut Graph, seed: Value, Stream(stream): Stream, shape: &[Dim]) -> Result<Value> {
    let count: Dim = shape.iter().product();
    if !graph.assume_at_most(&count, &(1i64 << 32).into()) {
        return Err(Error::invalid(format!("one key gives at most 2^32 numbers, and {count} are asked for"))
            .with_help("split the key, and draw a part with each"));
    }
    let key = key(graph, seed)?;
    let [low, high] = [graph.entry(key, 0, 0)?, graph.entry(key, 0, 1)?];
    let mixed_high = graph.scrambled(add(high, f64::from((stream + 1).wrapping_mul(0x9e37_79b9))))?;
    let first = graph.scrambled(xor(low, mixed_high))?;
    let second = graph.scrambled(add(first, mixed_high))?;
    let positions = graph.push(Op::Iota(count), &[])?;
    let once = graph.scrambled(xor(cast(positions, DType::U32), first))?;
    let twice = graph.scrambled(add(once, second))?;
    graph.reshape(twice, shape)
}

fn wide_bits(graph: &mut Graph, key: Value, stream: Stream, shape: &[Dim]) -> Result<Formula> {
    let low = cast(bits(graph, key, stream, shape)?, DType::U64);
    let high = cast(bits(graph, key, Stream(stream.0 + 1), shape)?, DType::U64);
    Ok(high * 2f64.powi(32) + low)
}

/// From 0 up to 1, with as many bits as `dtype` holds, in the dtype that it is accumulated in.
fn fractions(graph: &mut Graph, key: Value, stream: Stream, shape: &[Dim], dtype: DType) -> Result<Formula> {
    let digits = match dtype {
        DType::F64 => 53,
        DType::F32 => 24,
        DType::F16 => 11,
        DType::BF16 => 8,
        _ => return Err(Error::misused(Misuse::DType, format!("this distribution has floats, and no {dtype}"))),
    };
    let whole = match dtype {
        DType::F64 => cast(shift_right(wide_bits(graph, key, stream, shape)?, f64::from(64 - digits)), DType::I64),
        _ => shift_right(bits(graph, key, stream, shape)?, f64::from(32 - digits)),
    };
    Ok(cast(whole, dtype.accumulator()) * 2f64.powi(-digits))
}

/// From 0 up to 1.
pub fn uniform(graph: &mut Graph, key: Value, shape: &[Dim], dtype: DType) -> Result<Value> {
    cast(fractions(graph, key, FIRST, shape, dtype)?, dtype).build(graph)
}

/// Whether [`uniform`] is below the f32 `probability`. Comparing its bits keeps the whole hash in integer registers.
pub fn bernoulli(graph: &mut Graph, key: Value, shape: &[Dim], probability: Value) -> Result<Value> {
    let bound = ceil(select(less(0.0, probability), min(probability, 1.0), 0.0) * 2f64.powi(24));
    let bound = graph.formula(cast(bound, DType::U32))?;
    let bound = graph.broadcast(bound, shape)?;
    less(shift_right(bits(graph, key, FIRST, shape)?, 8.0), bound).build(graph)
}

/// With the mean 1.
pub fn exponential(graph: &mut Graph, key: Value, shape: &[Dim], dtype: DType) -> Result<Value> {
    cast(abs(log(sub(1.0, fractions(graph, key, FIRST, shape, dtype.accumulator())?))), dtype).build(graph)
}

/// By Box and Muller's method.
pub fn normal(graph: &mut Graph, key: Value, shape: &[Dim], dtype: DType) -> Result<Value> {
    let radius = sqrt(mul(exponential(graph, key, shape, dtype.accumulator())?, 2.0));
    let angle = fractions(graph, key, SECOND, shape, dtype.accumulator())? * TAU;
    cast(radius * cos(angle), dtype).build(graph)
}

/// The standard normal distribution between `-bound` and `bound`, by inverting its distribution function.
pub fn truncated_normal(graph: &mut Graph, key: Value, shape: &[Dim], dtype: DType, bound: f64) -> Result<Value> {
    if !(bound > 0.0 && bound <= 5.0) {
        return invalid(format!("the bound is {bound}, and must be above 0 and at most 5 standard deviations"));
    }
    let math = Math::new(graph, dtype.accumulator());
    let centred = fractions(graph, key, FIRST, shape, dtype.accumulator())? * 2.0 - 1.0;
    let sample = math.erfinv(&(centred * erf(math.number(bound / SQRT_2)))) * SQRT_2;
    cast(min(max(sample, -bound), bound), dtype).build(graph)
}

/// i64, from `low` up to `high`, which are i64 that broadcast to `shape`.
pub fn integers(graph: &mut Graph, key: Value, shape: &[Dim], low: Value, high: Value) -> Result<Value> {
    let span = cast(sub(high, low), DType::U64);
    let offsets = cast(rem(wide_bits(graph, key, FIRST, shape)?, span), DType::I64);
    graph.formula(offsets + low)
}

/// The i64 class that is drawn for each row of `logits`: the one whose exponential clock rings first.
pub fn categorical(graph: &mut Graph, key: Value, logits: Value, shape: &[Dim]) -> Result<Value> {
    let dtype = graph.dtype(logits).accumulator();
    let classes = graph.shape(logits)[graph.axis(logits, -1)?].clone();
    let shape = [shape, &[classes]].concat();
    let waits = exponential(graph, key, &shape, dtype)?;
    let logits = graph.broadcast(logits, &shape)?;
    let scores = graph.formula(cast(logits, dtype) - log(max(waits, f64::from(f32::MIN_POSITIVE))))?;
    let best = graph.arg_extreme(ReduceOp::Max, scores, shape.len() - 1, false)?;
    graph.squeeze(best, &[shape.len() - 1])
}

/// The i64 numbers below `len`, in a random order.
pub fn permutation(graph: &mut Graph, key: Value, len: Dim) -> Result<Value> {
    // The hash is a bijection, so no two positions tie.
    let ranks = bits(graph, key, FIRST, std::slice::from_ref(&len))?;
    graph.top_k_along(ranks, 0, len, false)
}
