import { knownDType, noMore, number, settings, whole, wholes } from "./checks.js";
import { open, type DeviceChoice, type DeviceId } from "./devices.js";
import { ARRAYS, type DType, type Elements } from "./dtypes.js";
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
 * end, and dtypes never mix.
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
  async data(): Promise<Elements[D]> {
    const slot = slotOf("the tensor", this);
    let dtype = "f32" as D;
    const bytes = await perform<Uint8Array<ArrayBuffer>>(() => {
      dtype = this.dtype;
      return slot.handle.read();
    });
    return new ARRAYS[dtype](bytes.buffer);
  }

  /** Computes the tensor and keeps its value on its device, so that later expressions start from it. */
  async eval(): Promise<this> {
    const slot = slotOf("the tensor", this);
    await perform(() => slot.handle.eval());
    return this;
  }

  /** A new tensor with this value on `device`, where ops on it then run. */
  async to(device: DeviceChoice): Promise<Tensor<D>> {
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
  dispose(): void {
    this.#slot.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** The elements as `dtype`. Floats become integers by dropping their fraction and saturating; integers wrap. */
  cast<To extends DType>(dtype: To): Tensor<To> {
    const slot = slotOf("the tensor", this);
    knownDType(dtype);
    return new Tensor(new Slot(() => slot.handle.cast(dtype)));
  }

  /** The negative. */
  neg(): Tensor<D> {
    return apply("neg", [this]);
  }

  /** The absolute value. */
  abs(): Tensor<D> {
    return apply("abs", [this]);
  }

  /** The next whole number down. */
  floor(): Tensor<D> {
    return apply("floor", [this]);
  }

  /** The next whole number up. */
  ceil(): Tensor<D> {
    return apply("ceil", [this]);
  }

  /** The nearest whole number; halves go to the even one. */
  round(): Tensor<D> {
    return apply("round", [this]);
  }

  /** The square root. */
  sqrt(): Tensor<D> {
    return apply("sqrt", [this]);
  }

  /** `eˣ`. */
  exp(): Tensor<D> {
    return apply("exp", [this]);
  }

  /** The natural logarithm. */
  log(): Tensor<D> {
    return apply("log", [this]);
  }

  /** The sine. */
  sin(): Tensor<D> {
    return apply("sin", [this]);
  }

  /** The cosine. */
  cos(): Tensor<D> {
    return apply("cos", [this]);
  }

  /** The hyperbolic tangent. */
  tanh(): Tensor<D> {
    return apply("tanh", [this]);
  }

  /** The error function. */
  erf(): Tensor<D> {
    return apply("erf", [this]);
  }

  /** `1 / (1 + e⁻ˣ)`. */
  sigmoid(): Tensor<D> {
    return apply("sigmoid", [this]);
  }

  /** GELU in its exact form, with `erf`. */
  gelu(): Tensor<D> {
    return apply("gelu", [this]);
  }

  /** `max(x, 0)`. */
  relu(): Tensor<D> {
    return apply("relu", [this]);
  }

  /** Swaps the last two axes. */
  transpose(...extra: []): Tensor<D> {
    noMore("transpose", extra, "it swaps the last two axes; use permute for others");
    return apply("transpose", [this]);
  }

  /** The sum; a number takes this tensor's dtype. */
  add(other: Tensor | number | bigint): Tensor<D> {
    return elementwise("add", [this], other);
  }

  /** The difference. */
  sub(other: Tensor | number | bigint): Tensor<D> {
    return elementwise("sub", [this], other);
  }

  /** The product. */
  mul(other: Tensor | number | bigint): Tensor<D> {
    return elementwise("mul", [this], other);
  }

  /** The quotient. Integers drop the fraction, and give 0 for a division by zero. */
  div(other: Tensor | number | bigint): Tensor<D> {
    return elementwise("div", [this], other);
  }

  /** Each element to a power. */
  pow(other: Tensor | number | bigint): Tensor<D> {
    return elementwise("pow", [this], other);
  }

  /** The lesser of each pair; NaN wins. */
  minimum(other: Tensor | number | bigint): Tensor<D> {
    return elementwise("minimum", [this], other);
  }

  /** The greater of each pair; NaN wins. */
  maximum(other: Tensor | number | bigint): Tensor<D> {
    return elementwise("maximum", [this], other);
  }

  /** True where the elements are equal. */
  equal(other: Tensor | number | bigint): Tensor<"bool"> {
    return elementwise("equal", [this], other);
  }

  /** True where this tensor's element is the lesser. */
  less(other: Tensor | number | bigint): Tensor<"bool"> {
    return elementwise("less", [this], other);
  }

  /** True where this tensor's element is the greater. */
  greater(other: Tensor | number | bigint): Tensor<"bool"> {
    return elementwise("greater", [this], other);
  }

  /** The sum over `axes`, which are removed; by default, all. */
  sum(axes?: number | readonly number[], ...extra: []): Tensor<D> {
    return reduce("sum", this, axes, extra);
  }

  /** The mean over `axes`, which are removed; by default, all. */
  mean(axes?: number | readonly number[], ...extra: []): Tensor<D> {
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
  isNaN(): Tensor<"bool"> {
    return apply("isNaN", [this]);
  }

  /** `yes` where this bool tensor is true, and `no` elsewhere. */
  select<T extends DType>(yes: Tensor<T>, no: Tensor | number | bigint): Tensor<T> {
    return elementwise("select", [this, yes], no);
  }

  /** The same elements, in row-major order, under another shape. One size may be -1, to be worked out. */
  reshape(shape: readonly number[]): Tensor<D> {
    return apply("reshape", [this], wholes("shape", shape, -1));
  }

  /** Axis `i` of the result is axis `order[i]` of this tensor. */
  permute(order: readonly number[]): Tensor<D> {
    return apply("permute", [this], wholes("order", order, 0));
  }

  /** Repeats axes of size 1, and adds leading axes, to reach `shape`. */
  broadcastTo(shape: readonly number[]): Tensor<D> {
    return apply("broadcastTo", [this], wholes("shape", shape, 0));
  }

  /** Inserts an axis of size 1, which becomes `axis` of the result. */
  unsqueeze(axis: number): Tensor<D> {
    return apply("unsqueeze", [this], [whole("axis", axis)]);
  }

  /** Removes an axis of size 1. */
  squeeze(axis: number): Tensor<D> {
    return apply("squeeze", [this], [whole("axis", axis)]);
  }

  /** Part of one axis, with `start` and `end` taken as an array's `slice` takes them. */
  slice(axis: number, start: number, end?: number): Tensor<D> {
    const ends = [whole("start", start), ...(end === undefined ? [] : [whole("end", end)])];
    return apply("slice", [this], [whole("axis", axis), ...ends]);
  }

  /** Picks positions of one axis, which is replaced by the axes of `indices`. One out of range is an error. */
  take(axis: number, indices: Tensor): Tensor<D> {
    return apply("take", [this, indices], [whole("axis", axis)]);
  }

  /** The position of the first greatest element along `axis`, which is removed. */
  argmax(axis = -1, ...extra: []): Tensor<"i64"> {
    noMore("argmax", extra, KEEP_AXIS);
    return apply("argmax", [this], [whole("axis", axis)]);
  }

  /** The running sum along `axis`. */
  cumsum(axis = -1): Tensor<D> {
    return apply("cumsum", [this], [whole("axis", axis)]);
  }

  /** The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast. */
  matmul(other: Tensor): Tensor<D> {
    return apply("matmul", [this, other]);
  }

  /** `eˣ / Σ eˣ` along `axis`. */
  softmax(axis = -1): Tensor<D> {
    return apply("softmax", [this], [whole("axis", axis)]);
  }

  /** The logarithm of `softmax`, which stays finite where that would round to zero. */
  logSoftmax(axis = -1): Tensor<D> {
    return apply("logSoftmax", [this], [whole("axis", axis)]);
  }

  /** The same values, which `grad` takes for constants. */
  stopGradient(): Tensor<D> {
    return apply("stopGradient", [this]);
  }

  /** `(x - mean) / sqrt(variance + epsilon)` along the last axis. */
  layerNorm(epsilon = 1e-5): Tensor<D> {
    return apply("layerNorm", [this], [number("epsilon", epsilon)]);
  }

  /** `x / sqrt(mean(x²) + epsilon)` along the last axis. */
  rmsNorm(epsilon = 1e-5): Tensor<D> {
    return apply("rmsNorm", [this], [number("epsilon", epsilon)]);
  }

  /** `softmax(this · keysᵀ / √d + bias) · values`, for queries `[.., m, d]`, keys `[.., n, d]`, values `[.., n, e]`. */
  attention(keys: Tensor, values: Tensor, bias?: Tensor): Tensor<D> {
    return apply("attention", [this, keys, values, ...(bias === undefined ? [] : [bias])]);
  }

  /** `attention` in which no query sees a later key. The last query lines up with the last key. */
  causalAttention(keys: Tensor, values: Tensor, bias?: Tensor): Tensor<D> {
    return apply("causalAttention", [this, keys, values, ...(bias === undefined ? [] : [bias])]);
  }

  /** Convolves `[batch, channels, space..]` with `filters[outChannels, channels / groups, window..]`. */
  conv(filters: Tensor, options: ConvOptions = {}): Tensor<D> {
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
  maxPool(size: number, options: PoolOptions = {}): Tensor<D> {
    return apply("maxPool", [this], poolSettings(size, options));
  }

  /** The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros. */
  avgPool(size: number, options: PoolOptions = {}): Tensor<D> {
    return apply("avgPool", [this], poolSettings(size, options));
  }
}

/** Joins `parts` along an existing axis. */
export function concat<D extends DType>(parts: readonly Tensor<D>[], axis = 0): Tensor<D> {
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
  x: Tensor<D>,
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
