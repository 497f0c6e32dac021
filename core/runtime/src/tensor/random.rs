//! Random tensors. Each follows from a `key` alone, so it is the same on every device and inside `jit`.
//!
//! A key is a whole number, or a row of what [`split`] gives. Use each once.

use tensorweft_graph::{DType, Dim, Error, Graph, Result, Value};
use tensorweft_ops::random as ops;

use super::operators::Side;
use super::{Operand, Size, Tensor, dims_of};

type Distribution = fn(&mut Graph, Value, &[Dim], DType) -> Result<Value>;

/// The u32 `[2]` key for a `seed`. A key is its own.
pub fn key(seed: impl Into<Operand>) -> Tensor {
    let seed = seed.into();
    let dtype = if matches!(seed.0, Side::Number(number) if number.as_f64() > 0.0) { DType::U64 } else { DType::I64 };
    seed.or_of(dtype).apply(ops::key)
}

/// `count` independent keys, as rows.
pub fn split(seed: impl Into<Operand>, count: impl Into<Size>) -> Tensor {
    key(seed).apply(|graph, key| ops::split(graph, key, count.into().0))
}

fn drawn(distribution: Distribution, key: Tensor, shape: &[Size], dtype: DType) -> Tensor {
    key.apply(|graph, key| distribution(graph, key, &dims_of(shape), dtype))
}

/// Floats from 0 up to 1.
pub fn uniform(seed: impl Into<Operand>, shape: &[Size], dtype: DType) -> Tensor {
    drawn(ops::uniform, key(seed), shape, dtype)
}

/// The standard normal distribution.
pub fn normal(seed: impl Into<Operand>, shape: &[Size], dtype: DType) -> Tensor {
    drawn(ops::normal, key(seed), shape, dtype)
}

/// The exponential distribution with the mean 1.
pub fn exponential(seed: impl Into<Operand>, shape: &[Size], dtype: DType) -> Tensor {
    drawn(ops::exponential, key(seed), shape, dtype)
}

/// The standard normal distribution between `-bound` and `bound`, which is at most 5.
pub fn truncated_normal(seed: impl Into<Operand>, shape: &[Size], dtype: DType, bound: f64) -> Tensor {
    key(seed).apply(|graph, key| ops::truncated_normal(graph, key, &dims_of(shape), dtype, bound))
}

/// i64 from `low` up to `high`, which is left out.
pub fn integers(seed: impl Into<Operand>, shape: &[Size], low: i64, high: i64) -> Tensor {
    let [lows, highs] = [low, high].map(|bound| Operand::from(bound).or_of(DType::I64));
    Tensor::record(&[&key(seed), &lows, &highs], |graph, x| match low < high {
        true => ops::integers(graph, x[0], &dims_of(shape), x[1], x[2]),
        false => Err(Error::invalid(format!("there are no integers from {low} up to {high}"))),
    })
}

/// Bools that are true with a `probability`, which broadcasts to `shape`.
pub fn bernoulli(seed: impl Into<Operand>, shape: &[Size], probability: impl Into<Operand>) -> Tensor {
    let probability = probability.into().or_of(DType::F32);
    Tensor::attempt(|| {
        let dtype = probability.dtype()?.accumulator();
        let probability = probability.cast(dtype);
        if dtype != DType::F32 {
            return Ok(uniform(seed, shape, dtype).less(probability.expand(shape)));
        }
        Ok(Tensor::record(&[&key(seed), &probability], |graph, x| ops::bernoulli(graph, x[0], &dims_of(shape), x[1])))
    })
}

/// i64 classes of `shape`, drawn with the softmax of the last axis of `logits`, whose other axes broadcast to it.
pub fn categorical(seed: impl Into<Operand>, shape: &[Size], logits: &Tensor) -> Tensor {
    Tensor::record(&[&key(seed), logits], |graph, x| ops::categorical(graph, x[0], x[1], &dims_of(shape)))
}

/// The i64 numbers below `len`, in a random order.
pub fn permutation(seed: impl Into<Operand>, len: impl Into<Size>) -> Tensor {
    key(seed).apply(|graph, key| ops::permutation(graph, key, len.into().0))
}
