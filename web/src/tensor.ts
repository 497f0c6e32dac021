import { apply } from "./apply.js";
import * as pass from "./arguments.js";
import type { Wasm } from "./builds.js";
import { knownDType, noMore, settings, whole, wholes } from "./checks.js";
import { full } from "./create.js";
import { open, type DeviceChoice, type DeviceId } from "./devices.js";
import { ARRAYS, type DType, type Elements, type Item } from "./dtypes.js";
import { nested, type NestedArray } from "./elements.js";
import { expectOp, linkCpu } from "./chunks.js";
import { guard, hasStarted, isRunning } from "./engine.js";
import { causeOf, invalid, shown } from "./errors.js";
import type { Task, Tensor as Handle } from "./generated/relaxed.js";
import { block, indexMaker, JOINS, type IndexPart, type IndexPutOptions } from "./indexing.js";
import { TensorOps } from "./ops.js";
import { scope, track } from "./scope.js";
import { Size } from "./size.js";
import { attach, Slot, slotOf } from "./slot.js";
import { perform } from "./tasks.js";

/** A tensor; or a number, which takes the dtype of the tensor beside it unless it is of a higher kind. */
export type Operand = Tensor | number | bigint | Size;

/** The distinct elements of a tensor, in rising order. Each NaN is one of its own. */
export interface Unique<D extends DType = DType> {
  /** A vector. */
  values: Tensor<D>;
  /** The row-major position at which each first stands. */
  indices: Tensor<"i64">;
  /** In the tensor's shape, which of them each element is. */
  inverseIndices: Tensor<"i64">;
  /** How often each occurs. */
  counts: Tensor<"i64">;
}

interface Known {
  shape: readonly number[];
  dtype: DType;
}

/**
 * An n-dimensional array. Ops only record what to compute; reading a result compiles the whole expression into fused
 * kernels and runs them, on the device of its operands. Shapes broadcast as in NumPy, a negative axis counts from the
 * end, and dtypes mix as in NumPy.
 */
export class Tensor<D extends DType = DType> extends TensorOps<D> implements Disposable {
  readonly #slot: Slot;
  #known: Known | undefined;
  /** @internal A browser's console shows only plain properties. */
  readonly type: string;

  /** Tensors come from `tensor`, ops and models. */
  constructor(notPublic: never);
  /** @internal */
  constructor(slot: Slot, known?: Known);
  constructor(slot: Slot, known?: Known) {
    super();
    if (!(slot instanceof Slot)) throw invalid("Tensor has no public constructor", "use tensor(data, shape)");
    this.#slot = slot;
    this.#known = known;
    this.type = this.#typeText();
    attach(this, slot);
    // Frameworks such as Vue then do not wrap it in a Proxy, which has no private fields.
    Object.freeze(this);
    track(this);
  }

  /** The size of each axis. For the result of an op, it is known once the runtime has started: see `ready`. Inside `jit`, reading one that is a symbol throws; `size` gives that. */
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
    return hasStarted() ? guard(() => slot.handle.device() as DeviceId) : "cpu";
  }

  /** The size of one axis, which inside `jit` may be a symbol. The runtime must have started. */
  size(axis: number, ...extra: []): Size {
    noMore("size", extra);
    const slot = slotOf("the tensor", this);
    return new Size(() => slot.handle.size(whole("axis", axis)));
  }

  #describe(): Known {
    this.#known ??= guard(() => {
      const { handle } = this.#slot;
      const shape = [...handle.shape()];
      shape.forEach((size, axis) => {
        if (size < 0) Object.defineProperty(shape, axis, { get: () => this.size(axis).valueOf() });
      });
      return { shape: Object.freeze(shape), dtype: handle.dtype() as DType };
    });
    return this.#known;
  }

  #typeText(): string {
    if (this.#known) return `${this.#known.dtype}[${this.#known.shape.join(", ")}]`;
    return isRunning() ? guard(() => this.#slot.handle.text()) : "awaiting ready()";
  }

  /** Such as `Tensor(f32[2, 3] on cpu)`. Nothing is computed. */
  override toString(...extra: []): string {
    noMore("toString", extra);
    if (this.#slot.disposed) return "Tensor(disposed of)";
    if (!hasStarted()) return `Tensor(${this.#typeText()})`;
    try {
      return `Tensor(${guard(() => this.#slot.handle.text())} on ${this.device})`;
    } catch (error) {
      return `Tensor(error: ${causeOf(error)})`;
    }
  }

  /** @internal */
  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }

  /** Computes the tensor and copies its elements out, in row-major order. */
  async data(...extra: []): Promise<Elements[D]> {
    noMore("data", extra);
    return this.#read();
  }

  /** The elements in nested arrays, one level for each axis. */
  async array(...extra: []): Promise<NestedArray<Item<D>>> {
    noMore("array", extra);
    return nested(await this.#read(), this.dtype, this.shape) as NestedArray<Item<D>>;
  }

  /** The element of a tensor that has just one. */
  async item(...extra: []): Promise<Item<D>> {
    noMore("item", extra);
    const data = await this.#read(() => {
      if (this.shape.some((size) => size !== 1))
        throw invalid(`item: ${this.#typeText()} does not have exactly one element`, "use array or data");
    });
    return nested(data, this.dtype, []) as Item<D>;
  }

  /** Afterwards `shape` and `dtype` are known, even if the tensor has been disposed of meanwhile. */
  async #read(check?: () => void): Promise<Elements[D]> {
    const slot = slotOf("the tensor", this);
    const begin = (): Task => {
      this.#describe();
      check?.();
      return slot.handle.read();
    };
    // The CPU widens what JavaScript has no array for.
    const isWidened = (): boolean => ARRAYS[this.dtype].name === "Float32Array" && !["f32", "c64"].includes(this.dtype);
    const bytes = await perform<Uint8Array<ArrayBuffer>>(begin, undefined, () => isWidened() && linkCpu());
    return new ARRAYS[this.dtype](bytes.buffer);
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
    expectOp();
    return new Tensor(new Slot(() => slot.handle.cast(dtype)));
  }

  /**
   * The positions from `start` up to `end` of one axis. A negative one counts from the end, and one past an end, such
   * as `Infinity`, is that end.
   */
  slice(axis: number, start: number | Size, end: number | Size, ...extra: []): Tensor<D>;
  /** The positions from `start` to the end of one axis. */
  slice(axis: number, start: Size, end?: number | Size, ...extra: []): Tensor<D>;
  /** As in TF.js: the block of `size` that starts at `begin`. A size that is -1 or left out takes the rest of its axis. */
  slice(begin: readonly number[], size?: readonly number[], ...extra: []): Tensor<D>;
  slice(axis: unknown, start?: unknown, end?: unknown, ...extra: []): Tensor<D> {
    noMore("slice", extra);
    if (Array.isArray(axis)) {
      noMore("slice", [end]);
      return this.#block(wholes("begin", axis, 0), wholes("size", start ?? [], -1));
    }
    if (end === undefined && !(start instanceof Size)) {
      const help =
        "give slice(axis, start, end), with Infinity for the axis' end; or, as in TF.js, slice([begin], [size])";
      throw invalid("slice: without an end, the numbers could be an axis and a start, or a begin and a size", help);
    }
    const last = end === undefined || end === Infinity ? pass.absent : pass.size("end", end);
    const given = [pass.tensor("slice", this), pass.integer("axis", axis), pass.size("start", start), last];
    return apply("slice", "slice", given);
  }

  #block(begin: number[], size: number[]): Tensor<D> {
    const slot = slotOf("the tensor", this);
    expectOp();
    return new Tensor(new Slot((wasm) => indexMaker(block(slot.handle, begin, size))(wasm).get(slot.handle, "slice")));
  }

  /** NumPy's `x[..]`, with the same parts: `x.index([0, "1:3"])` is `x[0, 1:3]`. For a mask, see `booleanMask`. */
  index(parts: readonly IndexPart[], ...extra: []): Tensor<D> {
    noMore("index", extra, "give the parts in one array");
    const slot = slotOf("the tensor", this);
    return scope(() => {
      const make = indexMaker(parts);
      return new Tensor<D>(new Slot((wasm) => make(wasm).get(slot.handle, "index")));
    });
  }

  /**
   * A copy in which `values` land on the elements that `index` gives, to whose shape they broadcast. The index may also
   * be one mask, where the values are the same for all that it picks.
   */
  indexPut(
    parts: readonly IndexPart[],
    values: Tensor<D> | number | bigint | boolean,
    options: IndexPutOptions = {},
    ...extra: []
  ): Tensor<D> {
    noMore("indexPut", extra);
    const { reduce = "replace" } = settings("indexPut", options, ["reduce"]);
    const join = JOINS.indexOf(reduce);
    if (join < 0) throw invalid(`reduce is ${shown(reduce)}`, `use one of ${JOINS.join(", ")}`);
    const slot = slotOf("the tensor", this);
    return scope(() => {
      const make = indexMaker(parts);
      const given = typeof values === "object" ? slotOf("an operand of indexPut", values) : values;
      // A number takes this tensor's dtype, which is known only once the runtime has started.
      const put = (wasm: Wasm): Handle => {
        const dtype = slot.handle.dtype() as DType;
        const { handle } = given instanceof Slot ? given : slotOf("the value", full(given, [], dtype));
        return make(wasm).put(slot.handle, handle, join);
      };
      return new Tensor<D>(new Slot((wasm) => scope(() => put(wasm))));
    });
  }

  /** NumPy's `x[mask]`: what lies where the bools are true, along as many axes as they have. It reads the mask. */
  async booleanMask(mask: Tensor, ...extra: []): Promise<Tensor<D>> {
    noMore("booleanMask", extra);
    const slot = slotOf("the mask", mask);
    return (await this.#sizedByValues<D>((x) => x.boolean_mask(slot.handle)))[0]!;
  }

  /** For each axis, the positions of the elements that are not zero. It reads the tensor. */
  async nonzero(...extra: []): Promise<Tensor<"i64">[]> {
    noMore("nonzero", extra);
    return this.#sizedByValues((x) => x.nonzero());
  }

  /** The distinct elements. It reads the tensor. */
  async unique(...extra: []): Promise<Unique<D>> {
    noMore("unique", extra);
    const [values, indices, inverseIndices, counts] = await this.#sizedByValues((x) => x.unique());
    return { values, indices, inverseIndices, counts } as Unique<D>;
  }

  /** Repeats each element along `axis`, or of the flattened tensor, as often as its entry of `repeats` says. It reads those. */
  async repeatEach(repeats: Tensor, axis?: number, ...extra: []): Promise<Tensor<D>> {
    noMore("repeatEach", extra);
    const slot = slotOf("the argument for the repeats", repeats);
    if (axis !== undefined) whole("axis", axis);
    return (await this.#sizedByValues<D>((x) => x.repeat_each(slot.handle, axis)))[0]!;
  }

  async #sizedByValues<To extends DType>(begin: (x: Handle) => Task): Promise<Tensor<To>[]> {
    const slot = slotOf("the tensor", this);
    expectOp();
    return (await perform<Handle[]>(() => begin(slot.handle))).map(adopt<To>);
  }
}

/** @internal */
export function adopt<D extends DType = DType>(handle: Handle): Tensor<D> {
  return new Tensor(new Slot(() => handle));
}

/** @internal Calls `use` with another handle to `tensor`, once that is computed. It may be disposed of meanwhile. */
export async function withComputed<T>(tensor: Tensor, use: (kept: Tensor) => Promise<T>): Promise<T> {
  const given = slotOf("the tensor", tensor);
  const slot = new Slot(() => given.handle.share());
  try {
    await perform(() => slot.handle.eval());
    return await use(new Tensor(slot));
  } finally {
    slot.dispose();
  }
}
