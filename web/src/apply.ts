// Records an op by its name in Rust. `call` is its name here.

import type { Argument } from "./arguments.js";
import type { Wasm } from "./builds.js";
import { expectOp, linkNow } from "./chunks.js";
import type { DType } from "./dtypes.js";
import { free, guard } from "./engine.js";
import type { Tensor as Handle } from "./generated/relaxed.js";
import { Slot } from "./slot.js";
import { adopt, Tensor } from "./tensor.js";

function results(wasm: Wasm, op: string, call: string, given: readonly Argument[]): Handle[] {
  // Here a failed fetch fails only this op.
  linkNow("ops");
  const all = new wasm.Arguments();
  try {
    guard(() => given.forEach((add) => add(all, wasm)));
  } catch (error) {
    free(all);
    throw error;
  }
  return all.apply(op, call);
}

export function apply<D extends DType>(op: string, call: string, given: readonly Argument[]): Tensor<D> {
  expectOp();
  return new Tensor(new Slot((wasm) => results(wasm, op, call, given)[0]!));
}

/** Only the runtime knows how many results there are, so it must have started. */
export function applyList<D extends DType>(op: string, call: string, given: readonly Argument[]): Tensor<D>[] {
  return guard((wasm) => results(wasm, op, call, given)).map(adopt<D>);
}

export function applyNamed<Named>(op: string, call: string, given: readonly Argument[], names: string[]): Named {
  expectOp();
  let handles: Handle[] | undefined;
  const result = (at: number): Tensor =>
    new Tensor(new Slot((wasm) => (handles ??= results(wasm, op, call, given))[at]!));
  return Object.fromEntries(names.map((name, at) => [name, result(at)])) as Named;
}
