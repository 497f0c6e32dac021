// What a layer is, and what it is handed.

import type { Wasm } from "./builds.js";
import { isPlainObject, noMore, number, whole, wholes } from "./checks.js";
import type { DType } from "./dtypes.js";
import { free, guard } from "./engine.js";
import { invalid, shown } from "./errors.js";
import type { AnyLayer, Scope as Handle, Tensor as TensorHandle } from "./generated/relaxed.js";
import { slotOf, withTensors } from "./slot.js";
import { adopt, type Tensor } from "./tensor.js";
import { callback, slotsOf } from "./tracing.js";

/** Records ops on `x`, which it cannot read. It is called when a step is compiled, not in each step. */
export type Layer = (x: Tensor, scope: Scope) => Tensor;

/** How a weight starts. `uniform` is a bound, and `normal` a standard deviation. */
export type Init = { constant: number } | { uniform: number } | { normal: number } | "glorotUniform" | "heNormal";

const INITS = ["constant", "uniform", "normal", "glorotUniform", "heNormal"];

/** @internal The layers that `loadLayer` gave. */
export const imported = new WeakMap<Layer, AnyLayer>();

/** @internal */
export function initNumbers(init: Init): [kind: number, value: number] {
  const entries = isPlainObject(init) ? Object.entries(init) : [];
  const [name, value] = entries.length === 1 && entries[0] ? entries[0] : [init, undefined];
  const kind = INITS.indexOf(name as string);
  if (kind < 0)
    throw invalid(
      `init is ${shown(init)}`,
      'give { constant }, { uniform }, { normal }, "glorotUniform" or "heNormal"',
    );
  return [kind, kind < 3 ? number(name as string, value) : 0];
}

/** @internal */
export function withLayer<T>(wasm: Wasm, layer: Layer, use: (handle: AnyLayer) => T): T {
  if (typeof layer !== "function")
    throw invalid(`the layer is ${shown(layer)}`, "give a function, such as layers.dense(10)");
  const kept = imported.get(layer);
  if (kept) return use(kept);
  const forward = callback("a layer", ([x], handle: Handle) => {
    const scope = new Scope(handle);
    try {
      return layer(x as Tensor, scope);
    } finally {
      scope.close();
    }
  });
  const handle = wasm.AnyLayer.of(forward);
  try {
    return guard(() => use(handle));
  } finally {
    free(handle);
  }
}

/** A layer's place in a network. Weights are named by the path of the layers around them, as `0.weight`. */
export class Scope {
  /** Whether this pass is a step of training. */
  readonly isTraining: boolean;
  /** The dtype in which to multiply matrices and convolve. */
  readonly precision: DType;
  #handle: Handle | undefined;

  /** A layer is given its scope. */
  constructor(notPublic: never);
  /** @internal */
  constructor(handle: Handle);
  constructor(handle: Handle) {
    this.#handle = handle;
    this.isTraining = handle.is_training();
    this.precision = handle.precision() as DType;
  }

  /**
   * Runs `layer` with its weights under `name`. The same name again shares them. With `others`, such as a mask, `x` and
   * they stand in for the network's inputs within the layer.
   */
  apply(name: string, layer: Layer, x: Tensor, ...others: Tensor[]): Tensor {
    return this.applyFor(undefined, name, layer, [x, ...others]);
  }

  /** @internal `apply`, on behalf of the layer numbered `owner`. */
  applyFor(owner: number | undefined, name: string, layer: Layer, inputs: Tensor[]): Tensor {
    const slots = slotsOf("the inputs", inputs);
    return this.#tensor((pass, wasm) =>
      withLayer(wasm, layer, (handle) => withTensors(wasm, slots, (all) => pass.apply(text(name), handle, all, owner))),
    );
  }

  /** An f32 weight that is learned. */
  weight(name: string, shape: readonly number[], init: Init, ...extra: []): Tensor {
    noMore("weight", extra);
    return this.#variable(name, true, shape, init);
  }

  /** An f32 tensor that is saved with the weights, and that only `setState` changes. */
  state(name: string, shape: readonly number[], init: Init, ...extra: []): Tensor {
    noMore("state", extra);
    return this.#variable(name, false, shape, init);
  }

  /** The value that a state has after this step of training. */
  setState(name: string, value: Tensor, ...extra: []): void {
    noMore("setState", extra);
    guard(() => this.#open().set_state(text(name), slotOf("the value", value).handle));
  }

  /** One of the network's inputs, for a layer that needs more than one. */
  input(position: number, ...extra: []): Tensor {
    noMore("input", extra);
    return this.#tensor((pass) => pass.input(whole("position", position, 0)));
  }

  /** Makes `value` a further output of the network, after its layer's result. Each has a loss and a target. */
  output(name: string, value: Tensor, ...extra: []): void {
    noMore("output", extra);
    guard(() => this.#open().output(text(name), slotOf("the value", value).handle));
  }

  /** Random numbers from 0 up to 1, which follow from the seed and the step. */
  uniform(shape: readonly number[], ...extra: []): Tensor {
    noMore("uniform", extra);
    return this.#tensor((pass) => pass.uniform(Uint32Array.from(wholes("shape", shape, 0))));
  }

  /** @internal Runs a layer of the module as this scope's pass. */
  become(owner: number, layer: AnyLayer, x: Tensor): Tensor {
    return this.#tensor((pass) => pass.forward(layer, slotOf("x", x).handle, owner));
  }

  /** @internal */
  close(): void {
    free(this.#handle);
    this.#handle = undefined;
  }

  #variable(name: string, learns: boolean, shape: readonly number[], init: Init): Tensor {
    return this.#tensor((pass) =>
      pass.variable(text(name), learns, Uint32Array.from(wholes("shape", shape, 0)), ...initNumbers(init)),
    );
  }

  #tensor(make: (pass: Handle, wasm: Wasm) => TensorHandle): Tensor {
    return adopt(guard((wasm) => make(this.#open(), wasm)));
  }

  #open(): Handle {
    if (!this.#handle)
      throw invalid("the scope's layer has returned", "use a scope only inside the layer that it is given to");
    return this.#handle;
  }
}

let layersMade = 0;

/** @internal A layer of the package's own. Its number keeps its weights apart from those of others on one scope. */
export function numbered(forward: (x: Tensor, scope: Scope, owner: number) => Tensor): Layer {
  const owner = layersMade++;
  return (x, scope, ...extra: []) => {
    noMore("a layer", extra, "give further inputs with scope.apply(name, layer, x, ...others)");
    if (!(scope instanceof Scope))
      throw invalid("a layer was called without a scope", "use scope.apply(name, layer, x)");
    return forward(x, scope, owner);
  };
}

/** @internal */
export function text(name: unknown): string {
  if (typeof name !== "string") throw invalid(`a name is ${shown(name)}`, "give a string");
  return name;
}
