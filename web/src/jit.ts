// A model from a function of tensors.

import { callable, knownDType, noMore, settings, whole } from "./checks.js";
import { linkTraining } from "./chunks.js";
import { checkChoice, type DeviceChoice } from "./devices.js";
import type { DType } from "./dtypes.js";
import { free, guard } from "./engine.js";
import { invalid, shown } from "./errors.js";
import type { Parsed, Tracer as Handle } from "./generated/relaxed.js";
import { compiledModel, deviceFor } from "./load.js";
import type { Model } from "./model.js";
import { scope } from "./scope.js";
import { packed, Size, sizeMaker, type MakeSize } from "./size.js";
import { Slot, slotOf } from "./slot.js";
import { perform } from "./tasks.js";
import { Tensor } from "./tensor.js";

function named(name: unknown): string {
  if (typeof name !== "string") throw invalid(`a name is ${shown(name)}`, "give a string");
  return name;
}

function declared(shape: unknown): MakeSize[] {
  if (!Array.isArray(shape)) throw invalid(`shape is ${shown(shape)}`, "give an array of numbers and names");
  return Array.from(shape, (size: unknown, axis): MakeSize => {
    return typeof size === "string"
      ? (wasm): ReturnType<MakeSize> => wasm.Size.named(size)
      : sizeMaker(`shape[${axis}]`, size);
  });
}

/** What `jit` hands a function, to declare a model with. Tensors that come from it have no values. */
export class Tracer {
  readonly #open: () => Handle;

  /** Tracers come from `jit`. */
  constructor(notPublic: never);
  /** @internal */
  constructor(open: () => Handle);
  constructor(open: () => Handle) {
    if (typeof open !== "function") throw invalid("Tracer has no public constructor", "use jit(function)");
    this.#open = open;
  }

  /** An input. A size that is a name may be any number, and is the same wherever that name stands. */
  input<D extends DType>(name: string, dtype: D, shape: readonly (number | string)[], ...extra: []): Tensor<D> {
    noMore("input", extra);
    const sizes = declared(shape);
    return new Tensor(new Slot((wasm) => this.#open().input(named(name), knownDType(dtype), packed(wasm, sizes))));
  }

  /** Makes `value` an output. */
  output(name: string, value: Tensor, ...extra: []): void {
    noMore("output", extra);
    guard(() => this.#open().output(named(name), slotOf("the output", value).handle));
  }

  /** A weight, which keeps its name in an export. Any other tensor that is used is a constant. */
  parameter<D extends DType>(name: string, value: Tensor<D>, ...extra: []): Tensor<D> {
    noMore("parameter", extra);
    return new Tensor(new Slot(() => this.#open().parameter(named(name), slotOf("the parameter", value).handle)));
  }

  /** A tensor that the model keeps from one run to the next. It starts as zeros. */
  state<D extends DType>(name: string, dtype: D, shape: readonly (number | string | Size)[], ...extra: []): Tensor<D> {
    noMore("state", extra);
    const sizes = declared(shape);
    return new Tensor(new Slot((wasm) => this.#open().state(named(name), knownDType(dtype), packed(wasm, sizes))));
  }

  /** The value that a state has in the next run. */
  setState(name: string, value: Tensor, ...extra: []): void {
    noMore("setState", extra);
    guard(() => this.#open().set_state(named(name), slotOf("the state", value).handle));
  }

  /** Appends `added` along `axis`, in place, to what earlier runs gave under this name, and gives all of it. */
  kvCache<D extends DType>(name: string, added: Tensor<D>, axis: number, ...extra: []): Tensor<D> {
    noMore("kvCache", extra);
    const slot = slotOf("what is appended", added);
    return new Tensor(new Slot(() => this.#open().kv_cache(named(name), slot.handle, whole("axis", axis))));
  }

  /** The tokens that the KV caches hold before this run, which is the position of its first. */
  get kvLength(): Size {
    return new Size(() => this.#open().kv_length());
  }
}

/**
 * Runs `work` once, on tensors that have no values, and compiles the model that it declares. Sizes that are names stay
 * open, so one compilation serves them all. `work` may not wait for anything, and the tensors that it makes are
 * disposed of.
 */
export async function jit(
  work: (trace: Tracer) => void,
  options: { device?: DeviceChoice } = {},
  ...extra: []
): Promise<Model> {
  noMore("jit", extra);
  const { device: choice = "auto" } = settings("jit", options, ["device"]);
  callable("jit", work);
  checkChoice(choice);
  await linkTraining();
  let handle: Handle | undefined = guard((wasm) => new wasm.Tracer());
  const open = (): Handle => {
    if (!handle) throw invalid("a tracer was used after its function had returned", "use each trace's own");
    return handle;
  };
  let parsed: Parsed | undefined;
  try {
    scope(() => {
      const returned = (work as (trace: Tracer) => unknown)(new Tracer(open));
      if (!(returned instanceof Promise)) return;
      returned.catch(() => undefined);
      throw invalid("the traced function is async", "a traced tensor has no value to wait for; choose with select");
    });
    const tracer = open();
    handle = undefined;
    parsed = await perform<Parsed>(() => tracer.finish());
    const [opened, device] = await deviceFor(parsed, choice);
    return await compiledModel(parsed, opened, device, { hasState: true });
  } finally {
    free(handle);
    free(parsed);
  }
}
