// The ops that are no method. Generated from core/runtime/src/tensor; do not edit.
/* eslint-disable @typescript-eslint/no-unused-vars */

import { apply, applyList, applyNamed } from "./apply.js";
import * as pass from "./arguments.js";
import { noMore, settings } from "./checks.js";
import type { Chosen, Complex, DType, Floating, Promoted, Quotient, Real, Widened } from "./dtypes.js";
import type * as Options from "./options.js";
import type { Size } from "./size.js";
import type { Operand, Tensor } from "./tensor.js";

/** A tensor of the dtype, shape and device of `x`, whose every element is `value`. */
export function fullLike<D extends DType>(x: Tensor<D>, value: Operand, ...extra: []): Tensor<D> {
  noMore("fullLike", extra);
  return apply("full_like", "fullLike", [pass.tensor("fullLike", x), pass.operand("fullLike", value)]);
}

/** `count` numbers in equal steps from `start` to `stop`. */
export function linspace<T extends DType = "f32">(start: number, stop: number, count: number, options: Options.LinspaceOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("linspace", extra);
  const { endpoint = true, dtype = "f32" } = settings("linspace", options, ["endpoint", "dtype"]);
  return apply("linspace", "linspace", [pass.real("start", start), pass.real("stop", stop), pass.count("count", count), pass.flag("endpoint", endpoint), pass.dtype(dtype)]);
}

/** A matrix with ones on one diagonal; by default, a square one. */
export function eye<T extends DType = "f32">(rows: number | Size, columns?: number | Size, options: Options.EyeOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("eye", extra);
  const { k = 0, dtype = "f32" } = settings("eye", options, ["k", "dtype"]);
  return apply("eye", "eye", [pass.size("rows", rows), columns === undefined ? pass.absent : pass.size("columns", columns), pass.integer("k", k), pass.dtype(dtype)]);
}

/** For each of some vectors, its elements along one axis of their grid. The runtime must have started. */
export function meshgrid<D extends DType>(vectors: readonly Tensor<D>[], options: Options.GridOptions = {}, ...extra: []): Tensor<D>[] {
  noMore("meshgrid", extra);
  const { indexing = "xy" } = settings("meshgrid", options, ["indexing"]);
  return applyList("meshgrid", "meshgrid", [pass.tensors("meshgrid", vectors), pass.text("indexing", indexing)]);
}

/** Complex numbers from their parts. */
export function complex<First extends Operand, Second extends Operand>(real: First, imaginary: Second, ...extra: []): Tensor<Complex<Chosen<First, Second>>> {
  noMore("complex", extra);
  return apply("complex", "complex", [...pass.pair("complex", real, imaginary)]);
}

/** The real parts. */
export function real<D extends DType>(x: Tensor<D>, ...extra: []): Tensor<Real<D>> {
  noMore("real", extra);
  return apply("real", "real", [pass.tensor("real", x)]);
}

/** The imaginary parts. */
export function imag<D extends DType>(x: Tensor<D>, ...extra: []): Tensor<Real<D>> {
  noMore("imag", extra);
  return apply("imag", "imag", [pass.tensor("imag", x)]);
}

/** Joins `parts` along an existing axis. An `axis` of `null` flattens first. */
export function concat<D extends DType>(parts: readonly Tensor<D>[], axis: number | null = 0, ...extra: []): Tensor<D> {
  noMore("concat", extra);
  return apply("concat", "concat", [pass.tensors("concat", parts), axis === null ? pass.absent : pass.integer("axis", axis)]);
}

/** Joins `entries` along a new axis. */
export function stack<D extends DType>(entries: readonly Tensor<D>[], axis: number = 0, ...extra: []): Tensor<D> {
  noMore("stack", extra);
  return apply("stack", "stack", [pass.tensors("stack", entries), pass.integer("axis", axis)]);
}

/** The tensors, each broadcast to the shape of them all. The runtime must have started. */
export function broadcastArrays<D extends DType>(tensors: readonly Tensor<D>[], ...extra: []): Tensor<D>[] {
  noMore("broadcastArrays", extra);
  return applyList("broadcast_arrays", "broadcastArrays", [pass.tensors("broadcastArrays", tensors)]);
}

/** NumPy's `einsum`, such as "bij,bjk->bik". */
export function einsum<D extends DType>(equation: string, operands: readonly Tensor<D>[], ...extra: []): Tensor<D> {
  noMore("einsum", extra);
  return apply("einsum", "einsum", [pass.text("equation", equation), pass.tensors("einsum", operands)]);
}
