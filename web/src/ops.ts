// The ops of a tensor. Generated from core/runtime/src/tensor/declarations; do not edit.

import { APPLY, asAxes, asOperand, asShape, asSize, asTensor, type Argument } from "./arguments.js";
import { noMore, number, settings, whole, wholes } from "./checks.js";
import type { DType, Floating, Promoted, Quotient, Widened } from "./dtypes.js";
import type { Size } from "./size.js";
import type { Tensor } from "./tensor.js";

/** The options of an op. */
export interface ConvOptions {
  /** The step between windows. The default is 1. */
  stride?: number;
  /** The zeros added at both ends. The default is 0. */
  padding?: number;
  /** The step between a filter's taps. The default is 1. */
  dilation?: number;
  /** The number of groups into which the channels are split. The default is 1. */
  groups?: number;
}

/** The options of an op. */
export interface PoolOptions {
  /** The step between windows; their size by default. */
  stride?: number;
  /** How far windows reach past both ends. The default is 0. */
  padding?: number;
}

/** The ops of a `Tensor`. */
export abstract class TensorOps<D extends DType> {
  /** @internal */
  abstract [APPLY]<To extends DType>(op: string, method: string, rest: Argument[]): Tensor<To>;

  /** The negative. */
  neg(...extra: []): Tensor<D> {
    noMore("neg", extra);
    return this[APPLY]("neg", "neg", []);
  }

  /** The absolute value. */
  abs(...extra: []): Tensor<D> {
    noMore("abs", extra);
    return this[APPLY]("abs", "abs", []);
  }

  /** The next whole number down. */
  floor(...extra: []): Tensor<D> {
    noMore("floor", extra);
    return this[APPLY]("floor", "floor", []);
  }

  /** The next whole number up. */
  ceil(...extra: []): Tensor<D> {
    noMore("ceil", extra);
    return this[APPLY]("ceil", "ceil", []);
  }

  /** The nearest whole number; halves go to the even one. */
  round(...extra: []): Tensor<D> {
    noMore("round", extra);
    return this[APPLY]("round", "round", []);
  }

  /** The square root. */
  sqrt(...extra: []): Tensor<D> {
    noMore("sqrt", extra);
    return this[APPLY]("sqrt", "sqrt", []);
  }

  /** e to the power of each element. */
  exp(...extra: []): Tensor<D> {
    noMore("exp", extra);
    return this[APPLY]("exp", "exp", []);
  }

  /** The natural logarithm. */
  log(...extra: []): Tensor<D> {
    noMore("log", extra);
    return this[APPLY]("log", "log", []);
  }

  /** The sine. */
  sin(...extra: []): Tensor<D> {
    noMore("sin", extra);
    return this[APPLY]("sin", "sin", []);
  }

  /** The cosine. */
  cos(...extra: []): Tensor<D> {
    noMore("cos", extra);
    return this[APPLY]("cos", "cos", []);
  }

  /** The hyperbolic tangent. */
  tanh(...extra: []): Tensor<D> {
    noMore("tanh", extra);
    return this[APPLY]("tanh", "tanh", []);
  }

  /** The error function. */
  erf(...extra: []): Tensor<D> {
    noMore("erf", extra);
    return this[APPLY]("erf", "erf", []);
  }

  /** `1 / (1 + exp(-x))`. */
  sigmoid(...extra: []): Tensor<D> {
    noMore("sigmoid", extra);
    return this[APPLY]("sigmoid", "sigmoid", []);
  }

  /** GELU in its exact form, with `erf`. */
  gelu(...extra: []): Tensor<D> {
    noMore("gelu", extra);
    return this[APPLY]("gelu", "gelu", []);
  }

  /** `max(x, 0)`. */
  relu(...extra: []): Tensor<D> {
    noMore("relu", extra);
    return this[APPLY]("relu", "relu", []);
  }

  /** True where an element is NaN. */
  isNaN(...extra: []): Tensor<"bool"> {
    noMore("isNaN", extra);
    return this[APPLY]("is_nan", "isNaN", []);
  }

  /** The same values, which `grad` takes for constants. */
  stopGradient(...extra: []): Tensor<D> {
    noMore("stopGradient", extra);
    return this[APPLY]("stop_gradient", "stopGradient", []);
  }

  /** The sum. A number takes this tensor's dtype, except that a fraction makes floats of integers. */
  add<Other extends Tensor | number | bigint | Size>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("add", extra);
    return this[APPLY]("add", "add", [asOperand("add", other)]);
  }

  /** The difference. */
  sub<Other extends Tensor | number | bigint | Size>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("sub", extra);
    return this[APPLY]("sub", "sub", [asOperand("sub", other)]);
  }

  /** The product. */
  mul<Other extends Tensor | number | bigint | Size>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("mul", extra);
    return this[APPLY]("mul", "mul", [asOperand("mul", other)]);
  }

  /** True division. Integers of up to 16 bits give `f32`, and wider ones `f64`. */
  div<Other extends Tensor | number | bigint | Size>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("div", extra);
    return this[APPLY]("div", "div", [asOperand("div", other)]);
  }

  /** Each element to a power. */
  pow<Other extends Tensor | number | bigint | Size>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("pow", extra);
    return this[APPLY]("pow", "pow", [asOperand("pow", other)]);
  }

  /** The lesser of each pair; NaN wins. */
  minimum<Other extends Tensor | number | bigint | Size>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("minimum", extra);
    return this[APPLY]("minimum", "minimum", [asOperand("minimum", other)]);
  }

  /** The greater of each pair; NaN wins. */
  maximum<Other extends Tensor | number | bigint | Size>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("maximum", extra);
    return this[APPLY]("maximum", "maximum", [asOperand("maximum", other)]);
  }

  /** True where the elements are equal. */
  equal(other: Tensor | number | bigint | Size, ...extra: []): Tensor<"bool"> {
    noMore("equal", extra);
    return this[APPLY]("equal", "equal", [asOperand("equal", other)]);
  }

  /** True where this tensor's element is the lesser. */
  less(other: Tensor | number | bigint | Size, ...extra: []): Tensor<"bool"> {
    noMore("less", extra);
    return this[APPLY]("less", "less", [asOperand("less", other)]);
  }

  /** True where this tensor's element is the greater. */
  greater(other: Tensor | number | bigint | Size, ...extra: []): Tensor<"bool"> {
    noMore("greater", extra);
    return this[APPLY]("greater", "greater", [asOperand("greater", other)]);
  }

  /** `yes` where this bool tensor is true, and `no` elsewhere. */
  select<T extends DType>(yes: Tensor<T>, no: Tensor | number | bigint | Size, ...extra: []): Tensor<T> {
    noMore("select", extra);
    return this[APPLY]("select", "select", [asTensor("select", yes), asOperand("select", no)]);
  }

  /** The sum over `axes`, which are removed; by default, all. Integers and bools are summed in 64 bits. */
  sum(axes?: number | readonly number[], ...extra: []): Tensor<Widened<D>> {
    noMore("sum", extra, "the axes are removed; unsqueeze puts one back");
    return this[APPLY]("sum", "sum", [axes === undefined ? undefined : asAxes(axes)]);
  }

  /** The mean over `axes`, which are removed; by default, all. Integers and bools give floats. */
  mean(axes?: number | readonly number[], ...extra: []): Tensor<Floating<D>> {
    noMore("mean", extra, "the axes are removed; unsqueeze puts one back");
    return this[APPLY]("mean", "mean", [axes === undefined ? undefined : asAxes(axes)]);
  }

  /** The least element over `axes`, which are removed; by default, all. */
  min(axes?: number | readonly number[], ...extra: []): Tensor<D> {
    noMore("min", extra, "the axes are removed; unsqueeze puts one back");
    return this[APPLY]("min", "min", [axes === undefined ? undefined : asAxes(axes)]);
  }

  /** The greatest element over `axes`, which are removed; by default, all. */
  max(axes?: number | readonly number[], ...extra: []): Tensor<D> {
    noMore("max", extra, "the axes are removed; unsqueeze puts one back");
    return this[APPLY]("max", "max", [axes === undefined ? undefined : asAxes(axes)]);
  }

  /** The position of the first greatest element along `axis`, which is removed. */
  argmax(axis = -1, ...extra: []): Tensor<"i64"> {
    noMore("argmax", extra, "the axes are removed; unsqueeze puts one back");
    return this[APPLY]("argmax", "argmax", [asSize("axis", whole("axis", axis))]);
  }

  /** The running sum along `axis`. Integers and bools are summed in 64 bits. */
  cumsum(axis = -1, ...extra: []): Tensor<Widened<D>> {
    noMore("cumsum", extra);
    return this[APPLY]("cumsum", "cumsum", [asSize("axis", whole("axis", axis))]);
  }

  /** The elements along `axis` in rising order, with NaN last. */
  sort(axis = -1, ...extra: []): Tensor<D> {
    noMore("sort", extra);
    return this[APPLY]("sort", "sort", [asSize("axis", whole("axis", axis))]);
  }

  /** The positions that sorting takes its elements from. Equal elements keep their order. */
  argsort(axis = -1, ...extra: []): Tensor<"i64"> {
    noMore("argsort", extra);
    return this[APPLY]("argsort", "argsort", [asSize("axis", whole("axis", axis))]);
  }

  /** The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number. */
  topK(k: number | Size, axis = -1, ...extra: []): Tensor<D> {
    noMore("topK", extra);
    return this[APPLY]("top_k", "topK", [asSize("k", k), asSize("axis", whole("axis", axis))]);
  }

  /** The positions of the `k` greatest elements along `axis`, the greatest first. */
  argTopK(k: number | Size, axis = -1, ...extra: []): Tensor<"i64"> {
    noMore("argTopK", extra);
    return this[APPLY]("arg_top_k", "argTopK", [asSize("k", k), asSize("axis", whole("axis", axis))]);
  }

  /** The same elements, in row-major order, under another shape. One size may be -1, for what is left. */
  reshape(shape: readonly (number | Size)[], ...extra: []): Tensor<D> {
    noMore("reshape", extra);
    return this[APPLY]("reshape", "reshape", [asShape("shape", shape)]);
  }

  /** Axis `i` of the result is axis `order[i]` of this tensor. */
  permute(order: readonly number[], ...extra: []): Tensor<D> {
    noMore("permute", extra);
    return this[APPLY]("permute", "permute", [asShape("order", wholes("order", order))]);
  }

  /** Swaps the last two axes. */
  transpose(...extra: []): Tensor<D> {
    noMore("transpose", extra, "it swaps the last two axes; use permute for others");
    return this[APPLY]("transpose", "transpose", []);
  }

  /** Repeats axes of size 1, and adds leading axes, to reach `shape`. */
  broadcastTo(shape: readonly (number | Size)[], ...extra: []): Tensor<D> {
    noMore("broadcastTo", extra);
    return this[APPLY]("broadcast_to", "broadcastTo", [asShape("shape", shape)]);
  }

  /** Inserts an axis of size 1, which becomes `axis` of the result. */
  unsqueeze(axis: number, ...extra: []): Tensor<D> {
    noMore("unsqueeze", extra);
    return this[APPLY]("unsqueeze", "unsqueeze", [asSize("axis", whole("axis", axis))]);
  }

  /** Removes an axis of size 1. */
  squeeze(axis: number, ...extra: []): Tensor<D> {
    noMore("squeeze", extra);
    return this[APPLY]("squeeze", "squeeze", [asSize("axis", whole("axis", axis))]);
  }

  /**
   * The positions from `start` up to `end` of one axis. A negative one counts from the end, and one past an end
   * is that end.
   */
  slice(axis: number, start: number | Size, end?: number | Size, ...extra: []): Tensor<D> {
    noMore("slice", extra);
    return this[APPLY]("slice", "slice", [asSize("axis", whole("axis", axis)), asSize("start", start), end === undefined ? undefined : asSize("end", end)]);
  }

  /**
   * Picks positions of one axis, which is replaced by the axes of `indices`. A negative index counts from the
   * end, and one out of range is an error.
   */
  take(axis: number, indices: Tensor, ...extra: []): Tensor<D> {
    noMore("take", extra);
    return this[APPLY]("take", "take", [asSize("axis", whole("axis", axis)), asTensor("take", indices)]);
  }

  /** The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast. */
  matmul(other: Tensor, ...extra: []): Tensor<D> {
    noMore("matmul", extra);
    return this[APPLY]("matmul", "matmul", [asTensor("matmul", other)]);
  }

  /** `exp(x)` over its sum along `axis`. */
  softmax(axis = -1, ...extra: []): Tensor<D> {
    noMore("softmax", extra);
    return this[APPLY]("softmax", "softmax", [asSize("axis", whole("axis", axis))]);
  }

  /** The logarithm of the softmax, which stays finite where that would round to zero. */
  logSoftmax(axis = -1, ...extra: []): Tensor<D> {
    noMore("logSoftmax", extra);
    return this[APPLY]("log_softmax", "logSoftmax", [asSize("axis", whole("axis", axis))]);
  }

  /** `(x - mean) / sqrt(variance + epsilon)` along the last axis. */
  layerNorm(epsilon = 0.00001, ...extra: []): Tensor<D> {
    noMore("layerNorm", extra);
    return this[APPLY]("layer_norm", "layerNorm", [number("epsilon", epsilon)]);
  }

  /** `x / sqrt(mean(x * x) + epsilon)` along the last axis. */
  rmsNorm(epsilon = 0.00001, ...extra: []): Tensor<D> {
    noMore("rmsNorm", extra);
    return this[APPLY]("rms_norm", "rmsNorm", [number("epsilon", epsilon)]);
  }

  /**
   * `softmax(x @ transpose(keys) / sqrt(d) + bias) @ values`, for queries `[.., m, d]`, keys `[.., n, d]` and
   * values `[.., n, e]`.
   */
  attention(keys: Tensor, values: Tensor, bias?: Tensor, ...extra: []): Tensor<D> {
    noMore("attention", extra);
    return this[APPLY]("attention", "attention", [asTensor("attention", keys), asTensor("attention", values), bias === undefined ? undefined : asTensor("attention", bias)]);
  }

  /** Attention in which no query sees a later key. The last query lines up with the last key. */
  causalAttention(keys: Tensor, values: Tensor, bias?: Tensor, ...extra: []): Tensor<D> {
    noMore("causalAttention", extra);
    return this[APPLY]("causal_attention", "causalAttention", [asTensor("causalAttention", keys), asTensor("causalAttention", values), bias === undefined ? undefined : asTensor("causalAttention", bias)]);
  }

  /**
   * Rotary position embedding as in Llama: each element of the last axis' first half turns with its partner in
   * the second. `cosines` and `sines` have an entry for each pair.
   */
  rope(cosines: Tensor, sines: Tensor, ...extra: []): Tensor<D> {
    noMore("rope", extra);
    return this[APPLY]("rope", "rope", [asTensor("rope", cosines), asTensor("rope", sines)]);
  }

  /** Interpolates the last axes linearly to `sizes`, with the pixels' outer edges aligned and no antialiasing. */
  resize(sizes: readonly (number | Size)[], ...extra: []): Tensor<D> {
    noMore("resize", extra);
    return this[APPLY]("resize", "resize", [asShape("sizes", sizes)]);
  }

  /**
   * The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
   * `[batch, frames, bins, 2]`, with the real part first.
   */
  stft(window: Tensor, hopLength: number, ...extra: []): Tensor<D> {
    noMore("stft", extra);
    return this[APPLY]("stft", "stft", [asTensor("stft", window), asSize("hopLength", whole("hopLength", hopLength, 0))]);
  }

  /**
   * Convolves `[batch, channels, space..]` with `filters[out channels, channels / groups, window..]`. Each
   * option holds for every spatial axis.
   */
  conv(filters: Tensor, options: ConvOptions = {}, ...extra: []): Tensor<D> {
    noMore("conv", extra);
    const { stride = 1, padding = 0, dilation = 1, groups = 1 } = settings("conv", options, ["stride", "padding", "dilation", "groups"]);
    return this[APPLY]("conv", "conv", [asTensor("conv", filters), asSize("stride", whole("stride", stride, 0)), asSize("padding", whole("padding", padding, 0)), asSize("dilation", whole("dilation", dilation, 0)), asSize("groups", whole("groups", groups, 0))]);
  }

  /** The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins. */
  maxPool(size: number, options: PoolOptions = {}, ...extra: []): Tensor<D> {
    noMore("maxPool", extra);
    const { stride, padding = 0 } = settings("maxPool", options, ["stride", "padding"]);
    return this[APPLY]("max_pool", "maxPool", [asSize("size", whole("size", size, 0)), stride === undefined ? undefined : asSize("stride", whole("stride", stride, 0)), asSize("padding", whole("padding", padding, 0))]);
  }

  /** The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros. */
  avgPool(size: number, options: PoolOptions = {}, ...extra: []): Tensor<D> {
    noMore("avgPool", extra);
    const { stride, padding = 0 } = settings("avgPool", options, ["stride", "padding"]);
    return this[APPLY]("avg_pool", "avgPool", [asSize("size", whole("size", size, 0)), stride === undefined ? undefined : asSize("stride", whole("stride", stride, 0)), asSize("padding", whole("padding", padding, 0))]);
  }
}
