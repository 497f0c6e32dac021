// Holds a tensor's handle. A tensor can be made before the runtime has started, so the handle may come later.

import type { Wasm } from "./builds.js";
import { free, guard, isRunning, whenRunning } from "./engine.js";
import { invalid, shown } from "./errors.js";
import type { Tensor as Handle, Tensors } from "./generated/relaxed.js";

// Safari and older browsers lack the symbol. This is the stand-in that compilers of `using` look for.
(Symbol as { dispose?: symbol }).dispose ??= Symbol.for("Symbol.dispose");

/** The bindings free a handle when it is collected, which is the safety net for one that is never disposed of. */
export class Slot {
  disposed = false;
  #handle: Handle | undefined;
  #error: Error | undefined;

  constructor(make: (wasm: Wasm) => Handle) {
    const now = isRunning();
    whenRunning(() => {
      try {
        this.#handle = guard(make);
      } catch (error) {
        if (now) throw error;
        this.#error = error as Error;
      }
    });
  }

  /** For use inside `guard`, after `disposed` was checked at the time of the user's call. */
  get handle(): Handle {
    if (this.#handle) return this.#handle;
    throw this.#error ?? invalid("the tensor has been disposed of", "dispose of it after its last use");
  }

  dispose(): void {
    this.disposed = true;
    whenRunning(() => {
      free(this.#handle);
      this.#handle = undefined;
    });
  }
}

export function tensorsOf(wasm: Wasm, slots: readonly [string, Slot][]): Tensors {
  const handles = slots.map(([name, slot]) => [name, slot.handle] as const);
  const tensors = new wasm.Tensors();
  for (const [name, handle] of handles) tensors.push(name, handle);
  return tensors;
}

export function withTensors<T>(wasm: Wasm, slots: readonly [string, Slot][], use: (tensors: Tensors) => T): T {
  const tensors = tensorsOf(wasm, slots);
  try {
    // Guarded here, so that after a trap nothing is freed.
    return guard(() => use(tensors));
  } finally {
    free(tensors);
  }
}

const slots = new WeakMap<object, Slot>();

export function attach(tensor: object, slot: Slot): void {
  slots.set(tensor, slot);
}

export function slotOf(what: string, tensor: unknown): Slot {
  const slot = slots.get(tensor as object);
  if (!slot) throw invalid(`${what} is ${shown(tensor)}`, "make a tensor with tensor(data, shape)");
  if (slot.disposed) throw invalid(`${what} has been disposed of`, "dispose of it after its last use");
  return slot;
}
