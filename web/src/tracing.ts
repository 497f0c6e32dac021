// The functions of tensors that the module calls back.

import type { Wasm } from "./builds.js";
import { free, guard } from "./engine.js";
import { invalid, shown, TensorweftError } from "./errors.js";
import type { Tensor as Handle, Tensors } from "./generated/relaxed.js";
import { scope } from "./scope.js";
import { slotOf, tensorsOf, type Slot } from "./slot.js";
import { adopt, Tensor } from "./tensor.js";

export function slotsOf(what: string, tensors: readonly Tensor[]): [string, Slot][] {
  if (!Array.isArray(tensors))
    throw invalid(
      `${what} are ${tensors instanceof Tensor ? "one tensor" : shown(tensors)}`,
      "give an array of tensors",
    );
  return tensors.map((tensor, at) => ["", slotOf(`${what}[${at}]`, tensor)]);
}

/** For a layer or a loss. What `work` makes is disposed of. Nothing may be thrown through the module, so a failure is returned as text. */
export function callback<Extra>(
  what: string,
  work: (tensors: Tensor[], extra: Extra) => Tensor,
): (handles: Handle[], extra: Extra) => Handle | string {
  return (handles, extra) => {
    try {
      return scope(() => slotOf(`the result of ${what}`, work(handles.map(adopt), extra)).handle.share());
    } catch (error) {
      if (error instanceof TensorweftError) return error.message;
      return `${what} threw ${String(error)}${error instanceof Error && error.stack ? `\n${error.stack}` : ""}`;
    }
  };
}

/** Turns a transform's functions and tensors into what the module takes. */
interface Passing {
  function(work: (tensors: Tensor[]) => Tensor[]): (handles: Handle[]) => Tensors | undefined;
  tensors(tensors: Tensor[]): Tensors;
}

/** The results of one of the module's transforms. What its functions throw is thrown here. It belongs in a scope. */
export function transform(run: (wasm: Wasm, pass: Passing) => Handle[]): Tensor[] {
  const thrown: unknown[] = [];
  const lent: Tensors[] = [];
  const packed = (tensors: Tensor[]): Tensors => guard((wasm) => tensorsOf(wasm, slotsOf("the tensors", tensors)));
  const pass: Passing = {
    function: (work) => (handles) => {
      try {
        return packed(work(handles.map(adopt)));
      } catch (error) {
        // Nothing may be thrown through the module.
        thrown.push(error);
        return undefined;
      }
    },
    tensors: (tensors) => {
      const all = packed(tensors);
      lent.push(all);
      return all;
    },
  };
  try {
    return guard((wasm) => run(wasm, pass)).map(adopt);
  } catch (error) {
    throw thrown.length ? thrown[0] : error;
  } finally {
    lent.forEach(free);
  }
}

/** The result of a function that has to give one tensor. */
export function single(what: string, result: unknown): Tensor[] {
  slotOf(`the result of ${what}`, result);
  return [result as Tensor];
}
