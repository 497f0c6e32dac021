import { knownDType, noMore, number, settings, whole, wholes } from "./checks.js";
import { open, type DeviceChoice, type DeviceId } from "./devices.js";
import {
  ARRAYS,
  type DType,
  type Elements,
  type Floating,
  type Promoted,
  type Quotient,
  type Widened,
} from "./dtypes.js";
import { guard, isRunning } from "./engine.js";
import { invalid, shown } from "./errors.js";
import { track } from "./scope.js";
import { Slot, withTensors } from "./slot.js";
import { perform } from "./tasks.js";

/** Each setting holds for every spatial axis. */
export interface ConvOptions {
  /** The step between windows; 1 by default. */
  stride?: number;
  /** The zeros added at both ends; none by default. */
  padding?: number;
  /** The step between a filter's taps; 1 by default. */
  dilation?: number;
  /** The number of groups into which the channels are split; 1 by default. */
  groups?: number;
}

/** Each setting holds for every spatial axis. */
export interface PoolOptions {
  /** The step between windows; their size by default. */
  stride?: number;
  /** How far windows reach past both ends; not at all by default. */
  padding?: number;
}

interface Known {
  shape: readonly number[];
  dtype: DType;
}

const KEEP_AXIS = "the axes are removed; unsqueeze puts one back";
let slotOfTensor: (tensor: Tensor) => Slot;

/**
 * An n-dimensional array. Ops only record what to compute; reading a result compiles the whole expression into fused
 * kernels and runs them, on the device of its operands. Shapes broadcast as in NumPy, a negative axis counts from the
 * end, and dtypes mix only in a division by or of integers.
 */
export class Tensor<D extends DType = DType> implements Disposable {
  readonly #slot: Slot;
  #known: Known | undefined;

  static {
    slotOfTensor = (tensor): Slot => tensor.#slot;
  }

  /** Tensors come from `tensor`, ops and models. */
  constructor(notPublic: never);
  /** @internal */
  constructor(slot: Slot, known?: Known);
  constructor(slot: Slot, known?: Known) {
    if (!(slot instanceof Slot)) throw invalid("Tensor has no public constructor", "use tensor(data, shape)");
    this.#slot = slot;
    this.#known = known;
    // Frameworks such as Vue then do not wrap it in a Proxy, which has no private fields.
    Object.freeze(this);
    track(this);
  }

  /** The size of each axis. For the result of an op, it is known once the runtime has started: see `ready`. */
  get shape(): readonly number[] {
    return this.#describe().shape;
  }

  /** The type of the elements. It is known when `shape` is. */
  get dtype(): D {
    return this.#describe().dtype as D;
  }

  /** Where it is, or will be computed. */
  get device(): DeviceId {
    const slot = slotOf("the tensor", this);
    return isRunning() ? guard(() => slot.handle.device() as DeviceId) : "cpu";
  }

  #describe(): Known {
    this.#known ??= guard(() => {
      const { handle } = this.#slot;
      return { shape: Object.freeze([...handle.shape()]), dtype: handle.dtype() as DType };
    });
    return this.#known;
  }

  /** Computes the tensor and copies its elements out, in row-major order. */
  async data(...extra: []): Promise<Elements[D]> {
    noMore("data", extra);
    const slot = slotOf("the tensor", this);
    let dtype = "f32" as D;
    const bytes = await perform<Uint8Array<ArrayBuffer>>(() => {
      dtype = this.dtype;
      return slot.handle.read();
    });
    return new ARRAYS[dtype](bytes.buffer);
  }

  /** Computes the tensor and keeps its value on its device, so that later expressions start from it. */
  async eval(...extra: []): Promise<this> {
    noMore("eval", extra);
    const slot = slotOf("the tensor", this);
    await perform(() => slot.handle.eval());
    return this;
  }

  /** A new tensor with this value on `device`, where ops on it then run. */
  async to(device: DeviceChoice, ...extra: []): Promise<Tensor<D>> {
    noMore("to", extra);
    const slot = slotOf("the tensor", this);
    const kept = new Slot(() => slot.handle.share());
    let moved: Slot | undefined;
    try {
      const { handle } = await open(device);
      moved = new Slot(() => kept.handle.to(handle));
      return await new Tensor<D>(moved).eval();
    } catch (error) {
      moved?.dispose();
      throw error;
    } finally {
      kept.dispose();
    }
  }

  /** Lets go of the tensor. Its memory is freed once no result that is still to be computed needs it. */
  dispose(...extra: []): void {
    noMore("dispose", extra);
    this.#slot.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** The elements as `dtype`. Floats become integers by dropping their fraction and saturating; integers wrap. */
  cast<To extends DType>(dtype: To, ...extra: []): Tensor<To> {
    noMore("cast", extra);
    const slot = slotOf("the tensor", this);
    knownDType(dtype);
    return new Tensor(new Slot(() => slot.handle.cast(dtype)));
  }

  /** The negative. */
  neg(...extra: []): Tensor<D> {
    noMore("neg", extra);
    return apply("neg", [this]);
  }

  /** The absolute value. */
  abs(...extra: []): Tensor<D> {
    noMore("abs", extra);
    return apply("abs", [this]);
  }

  /** The next whole number down. */
  floor(...extra: []): Tensor<D> {
    noMore("floor", extra);
    return apply("floor", [this]);
  }

  /** The next whole number up. */
  ceil(...extra: []): Tensor<D> {
    noMore("ceil", extra);
    return apply("ceil", [this]);
  }

  /** The nearest whole number; halves go to the even one. */
  round(...extra: []): Tensor<D> {
    noMore("round", extra);
    return apply("round", [this]);
  }

  /** The square root. */
  sqrt(...extra: []): Tensor<D> {
    noMore("sqrt", extra);
    return apply("sqrt", [this]);
  }

  /** `eˣ`. */
  exp(...extra: []): Tensor<D> {
    noMore("exp", extra);
    return apply("exp", [this]);
  }

  /** The natural logarithm. */
  log(...extra: []): Tensor<D> {
    noMore("log", extra);
    return apply("log", [this]);
  }

  /** The sine. */
  sin(...extra: []): Tensor<D> {
    noMore("sin", extra);
    return apply("sin", [this]);
  }

  /** The cosine. */
  cos(...extra: []): Tensor<D> {
    noMore("cos", extra);
    return apply("cos", [this]);
  }

  /** The hyperbolic tangent. */
  tanh(...extra: []): Tensor<D> {
    noMore("tanh", extra);
    return apply("tanh", [this]);
  }

  /** The error function. */
  erf(...extra: []): Tensor<D> {
    noMore("erf", extra);
    return apply("erf", [this]);
  }

  /** `1 / (1 + e⁻ˣ)`. */
  sigmoid(...extra: []): Tensor<D> {
    noMore("sigmoid", extra);
    return apply("sigmoid", [this]);
  }

  /** GELU in its exact form, with `erf`. */
  gelu(...extra: []): Tensor<D> {
    noMore("gelu", extra);
    return apply("gelu", [this]);
  }

  /** `max(x, 0)`. */
  relu(...extra: []): Tensor<D> {
    noMore("relu", extra);
    return apply("relu", [this]);
  }

  /** Swaps the last two axes. */
  transpose(...extra: []): Tensor<D> {
    noMore("transpose", extra, "it swaps the last two axes; use permute for others");
    return apply("transpose", [this]);
  }

  /** The sum. A number takes this tensor's dtype, except that one which is not whole makes floats of integers. */
  add<Other extends Tensor | number | bigint>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("add", extra);
    return elementwise("add", [this], other);
  }

  /** The difference. */
  sub<Other extends Tensor | number | bigint>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("sub", extra);
    return elementwise("sub", [this], other);
  }

  /** The product. */
  mul<Other extends Tensor | number | bigint>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("mul", extra);
    return elementwise("mul", [this], other);
  }

  /** True division. Integers of up to 16 bits give `f32`, and wider ones `f64`. */
  div<Other extends Tensor | number | bigint>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("div", extra);
    return elementwise("div", [this], other);
  }

  /** Each element to a power. */
  pow<Other extends Tensor | number | bigint>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("pow", extra);
    return elementwise("pow", [this], other);
  }

  /** The lesser of each pair; NaN wins. */
  minimum<Other extends Tensor | number | bigint>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("minimum", extra);
    return elementwise("minimum", [this], other);
  }

  /** The greater of each pair; NaN wins. */
  maximum<Other extends Tensor | number | bigint>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("maximum", extra);
    return elementwise("maximum", [this], other);
  }

  /** True where the elements are equal. */
  equal(other: Tensor | number | bigint, ...extra: []): Tensor<"bool"> {
    noMore("equal", extra);
    return elementwise("equal", [this], other);
  }

  /** True where this tensor's element is the lesser. */
  less(other: Tensor | number | bigint, ...extra: []): Tensor<"bool"> {
    noMore("less", extra);
    return elementwise("less", [this], other);
  }

  /** True where this tensor's element is the greater. */
  greater(other: Tensor | number | bigint, ...extra: []): Tensor<"bool"> {
    noMore("greater", extra);
    return elementwise("greater", [this], other);
  }

  /** The sum over `axes`, which are removed; by default, all. Integers and bools are summed in 64 bits. */
  sum(axes?: number | readonly number[], ...extra: []): Tensor<Widened<D>> {
    return reduce("sum", this, axes, extra);
  }

  /** The mean over `axes`, which are removed; by default, all. Integers and bools give floats. */
  mean(axes?: number | readonly number[], ...extra: []): Tensor<Floating<D>> {
    return reduce("mean", this, axes, extra);
  }

  /** The least element over `axes`, which are removed; by default, all. */
  min(axes?: number | readonly number[], ...extra: []): Tensor<D> {
    return reduce("min", this, axes, extra);
  }

  /** The greatest element over `axes`, which are removed; by default, all. */
  max(axes?: number | readonly number[], ...extra: []): Tensor<D> {
    return reduce("max", this, axes, extra);
  }

  /** True where an element is NaN. */
  isNaN(...extra: []): Tensor<"bool"> {
    noMore("isNaN", extra);
    return apply("isNaN", [this]);
  }

  /** `yes` where this bool tensor is true, and `no` elsewhere. */
  select<T extends DType>(yes: Tensor<T>, no: Tensor | number | bigint, ...extra: []): Tensor<T> {
    noMore("select", extra);
    return elementwise("select", [this, yes], no);
  }

  /** The same elements, in row-major order, under another shape. One size may be -1, to be worked out. */
  reshape(shape: readonly number[], ...extra: []): Tensor<D> {
    noMore("reshape", extra);
    return apply("reshape", [this], wholes("shape", shape, -1));
  }

  /** Axis `i` of the result is axis `order[i]` of this tensor. */
  permute(order: readonly number[], ...extra: []): Tensor<D> {
    noMore("permute", extra);
    return apply("permute", [this], wholes("order", order, 0));
  }

  /** Repeats axes of size 1, and adds leading axes, to reach `shape`. */
  broadcastTo(shape: readonly number[], ...extra: []): Tensor<D> {
    noMore("broadcastTo", extra);
    return apply("broadcastTo", [this], wholes("shape", shape, 0));
  }

  /** Inserts an axis of size 1, which becomes `axis` of the result. */
  unsqueeze(axis: number, ...extra: []): Tensor<D> {
    noMore("unsqueeze", extra);
    return apply("unsqueeze", [this], [whole("axis", axis)]);
  }

  /** Removes an axis of size 1. */
  squeeze(axis: number, ...extra: []): Tensor<D> {
    noMore("squeeze", extra);
    return apply("squeeze", [this], [whole("axis", axis)]);
  }

  /** Part of one axis, with `start` and `end` taken as an array's `slice` takes them. */
  slice(axis: number, start: number, end?: number, ...extra: []): Tensor<D> {
    noMore("slice", extra);
    const ends = [whole("start", start), ...(end === undefined ? [] : [whole("end", end)])];
    return apply("slice", [this], [whole("axis", axis), ...ends]);
  }

  /** Picks positions of one axis, which is replaced by the axes of `indices`. One out of range is an error. */
  take(axis: number, indices: Tensor, ...extra: []): Tensor<D> {
    noMore("take", extra);
    return apply("take", [this, indices], [whole("axis", axis)]);
  }

  /** The position of the first greatest element along `axis`, which is removed. */
  argmax(axis = -1, ...extra: []): Tensor<"i64"> {
    noMore("argmax", extra, KEEP_AXIS);
    return apply("argmax", [this], [whole("axis", axis)]);
  }

  /** The running sum along `axis`. Integers and bools are summed in 64 bits. */
  cumsum(axis = -1, ...extra: []): Tensor<Widened<D>> {
    noMore("cumsum", extra);
    return apply("cumsum", [this], [whole("axis", axis)]);
  }

  /** The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast. */
  matmul(other: Tensor, ...extra: []): Tensor<D> {
    noMore("matmul", extra);
    return apply("matmul", [this, other]);
  }

  /** `eˣ / Σ eˣ` along `axis`. */
  softmax(axis = -1, ...extra: []): Tensor<D> {
    noMore("softmax", extra);
    return apply("softmax", [this], [whole("axis", axis)]);
  }

  /** The logarithm of `softmax`, which stays finite where that would round to zero. */
  logSoftmax(axis = -1, ...extra: []): Tensor<D> {
    noMore("logSoftmax", extra);
    return apply("logSoftmax", [this], [whole("axis", axis)]);
  }

  /** The same values, which `grad` takes for constants. */
  stopGradient(...extra: []): Tensor<D> {
    noMore("stopGradient", extra);
    return apply("stopGradient", [this]);
  }

  /** `(x - mean) / sqrt(variance + epsilon)` along the last axis. */
  layerNorm(epsilon = 1e-5, ...extra: []): Tensor<D> {
    noMore("layerNorm", extra);
    return apply("layerNorm", [this], [number("epsilon", epsilon)]);
  }

  /** `x / sqrt(mean(x²) + epsilon)` along the last axis. */
  rmsNorm(epsilon = 1e-5, ...extra: []): Tensor<D> {
    noMore("rmsNorm", extra);
    return apply("rmsNorm", [this], [number("epsilon", epsilon)]);
  }

  /** `softmax(this · keysᵀ / √d + bias) · values`, for queries `[.., m, d]`, keys `[.., n, d]`, values `[.., n, e]`. */
  attention(keys: Tensor, values: Tensor, bias?: Tensor, ...extra: []): Tensor<D> {
    noMore("attention", extra);
    return apply("attention", [this, keys, values, ...(bias === undefined ? [] : [bias])]);
  }

  /** `attention` in which no query sees a later key. The last query lines up with the last key. */
  causalAttention(keys: Tensor, values: Tensor, bias?: Tensor, ...extra: []): Tensor<D> {
    noMore("causalAttention", extra);
    return apply("causalAttention", [this, keys, values, ...(bias === undefined ? [] : [bias])]);
  }

  /** Convolves `[batch, channels, space..]` with `filters[outChannels, channels / groups, window..]`. */
  conv(filters: Tensor, options: ConvOptions = {}, ...extra: []): Tensor<D> {
    noMore("conv", extra);
    const {
      stride = 1,
      padding = 0,
      dilation = 1,
      groups = 1,
    } = settings("conv", options, ["stride", "padding", "dilation", "groups"]);
    const steps = Object.entries({ stride, padding, dilation, groups });
    return apply(
      "conv",
      [this, filters],
      steps.map(([name, value]) => whole(name, value, 0)),
    );
  }

  /** The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins. */
  maxPool(size: number, options: PoolOptions = {}, ...extra: []): Tensor<D> {
    noMore("maxPool", extra);
    return apply("maxPool", [this], poolSettings(size, options));
  }

  /** The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros. */
  avgPool(size: number, options: PoolOptions = {}, ...extra: []): Tensor<D> {
    noMore("avgPool", extra);
    return apply("avgPool", [this], poolSettings(size, options));
  }
}

/** Joins `parts` along an existing axis. */
export function concat<D extends DType>(parts: readonly Tensor<D>[], axis = 0, ...extra: []): Tensor<D> {
  noMore("concat", extra);
  if (!Array.isArray(parts)) throw invalid(`concat was given ${shown(parts)}`, "give an array of tensors");
  return apply("concat", parts, [whole("axis", axis)]);
}

/** @internal */
export function slotOf(what: string, tensor: unknown): Slot {
  if (!(tensor instanceof Tensor))
    throw invalid(`${what} is ${shown(tensor)}`, "make a tensor with tensor(data, shape)");
  const slot = slotOfTensor(tensor as Tensor);
  if (slot.disposed) throw invalid(`${what} has been disposed of`, "dispose of it after its last use");
  return slot;
}

/** @internal */
export function apply<D extends DType>(op: string, operands: readonly unknown[], numbers: number[] = []): Tensor<D> {
  const slots = operands.map((operand): [string, Slot] => ["", slotOf(`an operand of ${op}`, operand)]);
  const packed = Float64Array.from(numbers);
  return new Tensor(new Slot((wasm) => withTensors(wasm, slots, (tensors) => wasm.apply(op, tensors, packed))));
}

function elementwise<D extends DType>(op: string, first: Tensor[], last: Tensor | number | bigint): Tensor<D> {
  if (typeof last === "bigint" && !Number.isSafeInteger(Number(last)))
    throw invalid(`${op} was given ${shown(last)}, which is past 2⁵³`, "make a tensor of it");
  return typeof last === "number" || typeof last === "bigint"
    ? apply(op, first, [Number(last)])
    : apply(op, [...first, last]);
}

function reduce<D extends DType>(
  op: string,
  x: Tensor,
  axes: number | readonly number[] | undefined,
  extra: unknown[],
): Tensor<D> {
  noMore(op, extra, KEEP_AXIS);
  if (axes === undefined) return apply(`${op} of all`, [x]);
  return apply(op, [x], wholes("axes", typeof axes === "number" ? [axes] : axes));
}

function poolSettings(size: number, options: PoolOptions): number[] {
  const { stride = size, padding = 0 } = settings("a pool", options, ["stride", "padding"]);
  return Object.entries({ size, stride, padding }).map(([name, value]) => whole(name, value, 0));
}
