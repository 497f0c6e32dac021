import { applied, APPLY, type Argument } from "./arguments.js";
import { knownDType, noMore, whole } from "./checks.js";
import { open, type DeviceChoice, type DeviceId } from "./devices.js";
import { ARRAYS, type DType, type Elements } from "./dtypes.js";
import { guard, isRunning } from "./engine.js";
import { invalid, shown } from "./errors.js";
import { TensorOps } from "./ops.js";
import { track } from "./scope.js";
import { Size } from "./size.js";
import { attach, Slot, slotOf, withTensors } from "./slot.js";
import { perform } from "./tasks.js";

interface Known {
  shape: readonly number[];
  dtype: DType;
}

/**
 * An n-dimensional array. Ops only record what to compute; reading a result compiles the whole expression into fused
 * kernels and runs them, on the device of its operands. Shapes broadcast as in NumPy, a negative axis counts from the
 * end, and dtypes mix only in a division by or of integers.
 */
export class Tensor<D extends DType = DType> extends TensorOps<D> implements Disposable {
  readonly #slot: Slot;
  #known: Known | undefined;

  /** Tensors come from `tensor`, ops and models. */
  constructor(notPublic: never);
  /** @internal */
  constructor(slot: Slot, known?: Known);
  constructor(slot: Slot, known?: Known) {
    super();
    if (!(slot instanceof Slot)) throw invalid("Tensor has no public constructor", "use tensor(data, shape)");
    this.#slot = slot;
    this.#known = known;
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
    return isRunning() ? guard(() => slot.handle.device() as DeviceId) : "cpu";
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

  /** @internal */
  [APPLY]<To extends DType>(op: string, method: string, rest: Argument[]): Tensor<To> {
    const given = [slotOf(`an operand of ${method}`, this), ...rest];
    return new Tensor(new Slot((wasm) => applied(wasm, op, method, given)));
  }
}

/** Joins `parts` along an existing axis. */
export function concat<D extends DType>(parts: readonly Tensor<D>[], axis = 0, ...extra: []): Tensor<D> {
  noMore("concat", extra);
  if (!Array.isArray(parts)) throw invalid(`concat was given ${shown(parts)}`, "give an array of tensors");
  const slots = parts.map((part): [string, Slot] => ["", slotOf("an operand of concat", part)]);
  whole("axis", axis);
  return new Tensor(new Slot((wasm) => withTensors(wasm, slots, (tensors) => wasm.concat(tensors, axis))));
}

/** NumPy's `einsum`, such as `"bij,bjk->bik"`. */
export function einsum<D extends DType>(equation: string, operands: readonly Tensor<D>[], ...extra: []): Tensor<D> {
  noMore("einsum", extra);
  if (typeof equation !== "string" || !Array.isArray(operands))
    throw invalid(
      `einsum was given ${shown(equation)} and ${shown(operands)}`,
      "give a string and an array of tensors",
    );
  const slots = operands.map((operand): [string, Slot] => ["", slotOf("an operand of einsum", operand)]);
  return new Tensor(new Slot((wasm) => withTensors(wasm, slots, (tensors) => wasm.einsum(equation, tensors))));
}
