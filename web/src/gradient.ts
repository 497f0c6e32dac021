// Gradients, and the functions of tensors that the module calls back.

import { noMore } from "./checks.js";
import { guard } from "./engine.js";
import { invalid, shown, TensorweftError } from "./errors.js";
import type { Tensor as Handle } from "./generated/simd.js";
import { scope } from "./scope.js";
import { Slot, slotOf, withTensors } from "./slot.js";
import { perform } from "./tasks.js";
import { Tensor } from "./tensor.js";

/** @internal */
export function adopt(handle: Handle): Tensor {
  return new Tensor(new Slot(() => handle));
}

/** @internal */
export function slotsOf(what: string, tensors: readonly Tensor[]): [string, Slot][] {
  if (!Array.isArray(tensors))
    throw invalid(
      `${what} are ${tensors instanceof Tensor ? "one tensor" : shown(tensors)}`,
      "give an array of tensors",
    );
  return tensors.map((tensor, at) => ["", slotOf(`${what}[${at}]`, tensor)]);
}

/** @internal What `work` makes is disposed of. Nothing may be thrown through the module, so a failure is returned as text. */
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

/**
 * The value of `work`, which gives one number, and its gradients with respect to each tensor of `at`. They are lazy;
 * `evalAll` computes them in one pass. `work` may take gradients itself, and cannot read what it is given.
 * The runtime must have started.
 */
export function valueAndGrad(
  work: (...tensors: Tensor[]) => Tensor,
  at: readonly Tensor[],
  ...extra: []
): { value: Tensor; gradients: Tensor[] } {
  noMore("valueAndGrad", extra);
  const [slots, call] = [slotsOf("the tensors", at), callback("the function", (tensors) => work(...tensors))];
  const handles = guard((wasm) => withTensors(wasm, slots, (all) => wasm.value_and_grad(call, all)));
  const [value, ...gradients] = handles.map(adopt) as [Tensor, ...Tensor[]];
  return { value, gradients };
}

/** The gradients of `valueAndGrad`. */
export function grad(work: (...tensors: Tensor[]) => Tensor, at: readonly Tensor[], ...extra: []): Tensor[] {
  noMore("grad", extra);
  return scope(() => valueAndGrad(work, at).gradients);
}

/** `eval` for several tensors in one run, so that what they share is computed once. */
export async function evalAll(tensors: readonly Tensor[], ...extra: []): Promise<void> {
  noMore("evalAll", extra);
  const slots = slotsOf("the tensors", tensors);
  await perform((wasm) => withTensors(wasm, slots, (all) => all.eval()));
}
