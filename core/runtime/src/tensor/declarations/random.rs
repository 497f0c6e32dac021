//! Random tensors.

use tensorweft_graph::DType;

use crate::tensor::{Operand, Size, Tensor, random};

declare! {
    Random "random.";
    /// The key for a whole number. Each function here takes either, and gives the same numbers for the same one.
    key(seed: Operand) -> Any { random::key(seed) }
    /// `count` independent keys, as rows.
    split(key: Operand, count: Size = 2) -> Any { random::split(key, count) }
    /// Floats from `low` up to `high`.
    uniform(key: Operand, shape: Vec<Size>; UniformOptions { dtype: DType = "f32", low: Operand = 0.0, high: Operand = 1.0 }) -> Any {
        let [low, high] = [low, high].map(|bound| bound.into_dtype(dtype));
        let samples = random::uniform(key, &shape, dtype) * (&high - &low) + &low;
        // Rounding may reach the end that is left out.
        samples.equal(&high).select(&low, &samples)
    }
    /// The standard normal distribution.
    normal(key: Operand, shape: Vec<Size>; FloatOptions { dtype: DType = "f32" }) -> Any { random::normal(key, &shape, dtype) }
    /// The standard normal distribution between `-bound` and `bound`, which is at most 5.
    truncated_normal(key: Operand, shape: Vec<Size>, bound: f64 = 2.0; FloatOptions { dtype: DType = "f32" }) -> Any {
        random::truncated_normal(key, &shape, dtype, bound)
    }
    /// The exponential distribution with the mean 1.
    exponential(key: Operand, shape: Vec<Size>; FloatOptions { dtype: DType = "f32" }) -> Any { random::exponential(key, &shape, dtype) }
    /// Integers from `low` up to `high`, which is left out.
    randint(key: Operand, shape: Vec<Size>, low: i64, high: i64) -> I64 { random::integers(key, &shape, low, high) }
    /// Bools that are true with the probability `p`, whose shape they have by default.
    bernoulli(key: Operand, p: Operand = 0.5, shape: Option<Vec<Size>>) -> Bool {
        let p = p.or_of(DType::F32);
        random::bernoulli(key, &shape.unwrap_or(p.sizes()?), p)
    }
    /// Classes that are drawn with the softmax of the last axis of `logits`; by default, one for each row.
    categorical(key: Operand, logits: Tensor, shape: Option<Vec<Size>>) -> I64 {
        random::categorical(key, &shape.unwrap_or(logits.sum(&[-1]).sizes()?), &logits)
    }
    /// The numbers below `n`, in a random order.
    permutation(key: Operand, n: Size) -> I64 { random::permutation(key, n) }
}
