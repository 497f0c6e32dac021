// Random tensors. Generated from core/runtime/src/tensor; do not edit.
/* eslint-disable @typescript-eslint/no-unused-vars */

import { apply, applyList, applyNamed } from "./apply.js";
import * as pass from "./arguments.js";
import { noMore, settings } from "./checks.js";
import type { Chosen, Complex, DType, Floating, Promoted, Quotient, Real, Widened } from "./dtypes.js";
import type * as Options from "./options.js";
import type { Size } from "./size.js";
import type { Operand, Tensor } from "./tensor.js";

/** The key for a whole number. Each function here takes either, and gives the same numbers for the same one. */
export function key(seed: Operand, ...extra: []): Tensor<"u32"> {
  noMore("key", extra);
  return apply("random.key", "key", [pass.operand("key", seed)]);
}

/** `count` independent keys, as rows. */
export function split(key: Operand, count: number | Size = 2, ...extra: []): Tensor<"u32"> {
  noMore("split", extra);
  return apply("random.split", "split", [pass.operand("split", key), pass.size("count", count)]);
}

/** Floats from `low` up to `high`. */
export function uniform<T extends DType = "f32">(key: Operand, shape: readonly (number | Size)[], options: Options.UniformOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("uniform", extra);
  const { dtype = "f32", low = 0.0, high = 1.0 } = settings("uniform", options, ["dtype", "low", "high"]);
  return apply("random.uniform", "uniform", [pass.operand("uniform", key), pass.shape("shape", shape), pass.dtype(dtype), pass.operand("uniform", low), pass.operand("uniform", high)]);
}

/** The standard normal distribution. */
export function normal<T extends DType = "f32">(key: Operand, shape: readonly (number | Size)[], options: Options.FloatOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("normal", extra);
  const { dtype = "f32" } = settings("normal", options, ["dtype"]);
  return apply("random.normal", "normal", [pass.operand("normal", key), pass.shape("shape", shape), pass.dtype(dtype)]);
}

/** The standard normal distribution between `-bound` and `bound`, which is at most 5. */
export function truncatedNormal<T extends DType = "f32">(key: Operand, shape: readonly (number | Size)[], bound: number = 2.0, options: Options.FloatOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("truncatedNormal", extra);
  const { dtype = "f32" } = settings("truncatedNormal", options, ["dtype"]);
  return apply("random.truncated_normal", "truncatedNormal", [pass.operand("truncatedNormal", key), pass.shape("shape", shape), pass.real("bound", bound), pass.dtype(dtype)]);
}

/** The exponential distribution with the mean 1. */
export function exponential<T extends DType = "f32">(key: Operand, shape: readonly (number | Size)[], options: Options.FloatOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("exponential", extra);
  const { dtype = "f32" } = settings("exponential", options, ["dtype"]);
  return apply("random.exponential", "exponential", [pass.operand("exponential", key), pass.shape("shape", shape), pass.dtype(dtype)]);
}

/** Integers from `low` up to `high`, which is left out. */
export function randint(key: Operand, shape: readonly (number | Size)[], low: number, high: number, ...extra: []): Tensor<"i64"> {
  noMore("randint", extra);
  return apply("random.randint", "randint", [pass.operand("randint", key), pass.shape("shape", shape), pass.integer("low", low), pass.integer("high", high)]);
}

/** Bools that are true with the probability `p`, whose shape they have by default. */
export function bernoulli(key: Operand, p: Operand = 0.5, shape?: readonly (number | Size)[], ...extra: []): Tensor<"bool"> {
  noMore("bernoulli", extra);
  return apply("random.bernoulli", "bernoulli", [pass.operand("bernoulli", key), pass.operand("bernoulli", p), shape === undefined ? pass.absent : pass.shape("shape", shape)]);
}

/** Classes that are drawn with the softmax of the last axis of `logits`; by default, one for each row. */
export function categorical<D extends DType>(key: Operand, logits: Tensor<D>, shape?: readonly (number | Size)[], ...extra: []): Tensor<"i64"> {
  noMore("categorical", extra);
  return apply("random.categorical", "categorical", [pass.operand("categorical", key), pass.tensor("categorical", logits), shape === undefined ? pass.absent : pass.shape("shape", shape)]);
}

/** The numbers below `n`, in a random order. */
export function permutation(key: Operand, n: number | Size, ...extra: []): Tensor<"i64"> {
  noMore("permutation", extra);
  return apply("random.permutation", "permutation", [pass.operand("permutation", key), pass.size("n", n)]);
}
