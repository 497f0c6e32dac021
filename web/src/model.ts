import { noMore, record, settings, wholes } from "./checks.js";
import { linkTraining } from "./chunks.js";
import { tensor } from "./create.js";
import type { DeviceInfo } from "./devices.js";
import { ARRAYS, type DType } from "./dtypes.js";
import { free, guard } from "./engine.js";
import { invalid, shown } from "./errors.js";
import type { Model as Handle, Tensor as TensorHandle } from "./generated/relaxed.js";
import { Slot, slotOf, withTensors } from "./slot.js";
import { perform } from "./tasks.js";
import { scope } from "./scope.js";
import { Tensor } from "./tensor.js";

/** An input or output, as the model declares it. */
export interface Port {
  /** The name by which a run takes or gives it. */
  readonly name: string;
  /** The type of its elements. */
  readonly dtype: DType;
  /** A size that may vary is its name. `undefined` if even the number of axes is open. */
  readonly shape: readonly (number | string)[] | undefined;
  /** Whether it is any number of such tensors, which a run takes or gives as `name[0]`, `name[1]` and so on. */
  readonly isSequence: boolean;
  /** Whether a run may do without it. */
  readonly isOptional: boolean;
  /** For a tensor of strings: all that the model knows. A run takes or gives `i64` positions among them, and -1 for any other. */
  readonly vocabulary?: readonly string[];
}

/** The device that a model or a trainer is on. */
export interface ModelDevice extends DeviceInfo {
  /** Why the model is on this device. */
  readonly reason: string;
}

/** What can end a run early. */
export interface RunOptions {
  /** Rejects the call, at the next iteration of a loop; `AbortSignal.timeout` makes a time limit. Work that a device has begun is finished and thrown away. */
  signal?: AbortSignal;
}

/**
 * A run's results by name. They stay on the device until they are read. `[Symbol.dispose]()`, which `using` calls,
 * disposes of them all. The types cannot see a model's file, so they take an output for `f32` unless `DTypes` names it.
 */
export type Outputs<DTypes extends Record<string, DType> = Record<never, DType>> = {
  [Name in keyof DTypes]: Tensor<DTypes[Name]>;
} & Record<string, Tensor<"f32">> &
  Disposable;

/** What `warmUp` takes an open size for, after the first axis: enough for the kernels that whole sequences get. */
const TYPICAL_SIZE = 32;
const MAX_ELEMENTS = 2 ** 29;

/** A model on a device, from `load` or `jit`. It takes any batch size or sequence length that it declares. */
export class Model implements Disposable {
  /** Where it runs, and why. */
  readonly device: ModelDevice;
  /** What a run must be given, in the model's order. */
  readonly inputs: readonly Port[];
  /** What a run gives, in the model's order. */
  readonly outputs: readonly Port[];
  #handle: Handle | undefined;
  /** The runs of a model that has state take turns. */
  #latestRun: Promise<void> | undefined;

  /** Models come from `load`. */
  constructor(notPublic: never);
  /** @internal */
  constructor(handle: Handle, device: ModelDevice, inputs: Port[], outputs: Port[], hasState: boolean);
  constructor(handle: Handle, device?: ModelDevice, inputs: Port[] = [], outputs: Port[] = [], hasState = false) {
    if (!device) throw invalid("Model has no public constructor", "use load(source)");
    this.#handle = handle;
    if (hasState) this.#latestRun = Promise.resolve();
    this.device = device;
    this.inputs = Object.freeze(inputs);
    this.outputs = Object.freeze(outputs);
    // As a tensor is, and for the same reason.
    Object.freeze(this);
  }

  /** Runs on named inputs, which may be earlier outputs. On the CPU it lets other tasks run between its kernels. `run<{ ids: "i64" }>` types an output that is not `f32`. */
  async run<DTypes extends Record<string, DType> = Record<never, DType>>(
    inputs: Readonly<Record<string, Tensor>>,
    options: RunOptions = {},
    ...extra: []
  ): Promise<Outputs<DTypes>> {
    noMore("run", extra);
    const { signal } = settings("run", options, ["signal"]);
    const [handle, slots] = [this.#alive(), slotsOf(inputs)];
    const earlier = this.#latestRun;
    const running = perform<[string, TensorHandle][]>(
      (wasm) => withTensors(wasm, slots, (all) => handle.run(all)),
      signal,
      earlier && (() => earlier),
    );
    if (earlier) this.#latestRun = Promise.allSettled([earlier, running]).then(() => undefined);
    const results = await running;
    const named = results.map(([name, result]) => [name, new Tensor(new Slot(() => result))] as const);
    const outputs = Object.fromEntries(named);
    const dispose = (): void => named.forEach(([, tensor]) => tensor.dispose());
    return Object.defineProperty(outputs, Symbol.dispose, { value: dispose }) as Outputs<DTypes>;
  }

  /**
   * Compiles the shaders for inputs of these shapes in the background, so that the first run need not wait for them.
   * An input that is left out gets its declared shape, with 1 for an open first axis and 32 for any other.
   */
  async warmUp(
    shapes: Readonly<Record<string, readonly number[]>> = {},
    options: RunOptions = {},
    ...extra: []
  ): Promise<void> {
    noMore("warmUp", extra);
    const { signal } = settings("warmUp", options, ["signal"]);
    record("shapes", shapes, "give an object of shapes by input name");
    const [handle, given] = [this.#alive(), new Map(Object.entries(shapes))];
    await scope(() => {
      const ports = new Map(this.inputs.map((port) => [port.isSequence ? `${port.name}[0]` : port.name, port]));
      const zeros = [...new Set([...ports.keys(), ...given.keys()])].map((name) => {
        const port = ports.get(name) ?? ports.get(name.replace(/\[\d+\]$/, "[0]"));
        const shape =
          given.get(name) ??
          port?.shape?.map((size, axis) => (typeof size === "number" ? size : axis ? TYPICAL_SIZE : 1));
        return [name, zerosOf(`the shape of ${JSON.stringify(name)}`, shape, port?.dtype)] as const;
      });
      const slots = slotsOf(Object.fromEntries(zeros));
      return perform((wasm) => withTensors(wasm, slots, (all) => handle.warm_up(all)), signal);
    });
  }

  /** Puts the model's state back to zeros, and empties its KV cache. Only a model from `jit` has any. */
  reset(...extra: []): void {
    noMore("reset", extra);
    const handle = this.#alive();
    guard(() => handle.reset());
  }

  /** The model as an ONNX file. A KV cache `X` becomes the input `past_key_values.X` and the output `present.X`. */
  async export(...extra: []): Promise<Uint8Array<ArrayBuffer>> {
    noMore("export", extra);
    const handle = this.#alive();
    const definition = guard(() => handle.definition());
    try {
      await linkTraining();
      return guard(() => definition.export() as Uint8Array<ArrayBuffer>);
    } finally {
      free(definition);
    }
  }

  /** Frees the weights, once the runs that have begun are done. Outputs stay valid. */
  dispose(...extra: []): void {
    noMore("dispose", extra);
    free(this.#handle);
    this.#handle = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #alive(): Handle {
    if (!this.#handle) throw invalid("the model has been disposed of", "load it again");
    return this.#handle;
  }
}

/** Made without an op, whose code may not have been fetched. */
function zerosOf(what: string, shape: unknown, dtype: DType = "f32"): Tensor {
  const sizes = wholes(what, shape, 0);
  const count = sizes.reduce((product, size) => product * size, 1);
  if (count > MAX_ELEMENTS) throw invalid(`${what} has ${count} elements`, "give a smaller one");
  return tensor(new ARRAYS[dtype](count), sizes, dtype);
}

function slotsOf(inputs: unknown): [string, Slot][] {
  if (typeof inputs !== "object" || inputs === null || inputs instanceof Tensor || Symbol.iterator in inputs) {
    throw invalid(
      `the inputs are ${inputs instanceof Tensor ? "one tensor" : shown(inputs)}`,
      "give an object of tensors by name, as model.inputs lists them",
    );
  }
  return Object.entries(inputs).map(([name, tensor]) => [name, slotOf(`input ${JSON.stringify(name)}`, tensor)]);
}
