// The arguments of an op, checked when it is called and passed once the runtime has started.

import type { Wasm } from "./builds.js";
import { invalid, shown } from "./errors.js";
import type { Tensor as Handle } from "./generated/simd.js";
import { packed, Size, sizeMaker, type MakeSize } from "./size.js";
import { Slot, slotOf } from "./slot.js";

/** @internal */
export const APPLY = Symbol("apply");

/** @internal */
export type Argument = Slot | number | MakeSize | MakeSize[] | undefined;

/** @internal */
export function asTensor(method: string, value: unknown): Argument {
  return slotOf(`an operand of ${method}`, value);
}

/** @internal */
export function asOperand(method: string, value: unknown): Argument {
  if (typeof value === "bigint" && !Number.isSafeInteger(Number(value)))
    throw invalid(`${method} was given ${shown(value)}, which is past 2⁵³`, "make a tensor of it");
  if (typeof value === "number" || typeof value === "bigint") return Number(value);
  return value instanceof Size ? sizeMaker(method, value) : asTensor(method, value);
}

/** @internal */
export const asSize = sizeMaker;

/** @internal */
export function asShape(what: string, sizes: unknown): MakeSize[] {
  if (!Array.isArray(sizes)) throw invalid(`${what} is ${shown(sizes)}`, "give an array of whole numbers");
  return Array.from(sizes, (size, axis) => sizeMaker(`${what}[${axis}]`, size));
}

/** @internal */
export function asAxes(axes: unknown): MakeSize[] {
  return asShape("axes", typeof axes === "number" ? [axes] : axes);
}

/** @internal */
export function applied(wasm: Wasm, op: string, method: string, given: readonly Argument[]): Handle {
  // A slot may throw, which must not leave half a list behind.
  const resolved = given.map((argument) => (argument instanceof Slot ? argument.handle : argument));
  const all = new wasm.Arguments();
  for (const argument of resolved) {
    if (argument === undefined) all.absent();
    else if (typeof argument === "number") all.number(argument);
    else if (typeof argument === "function") all.size(argument(wasm));
    else if (Array.isArray(argument)) all.list(packed(wasm, argument));
    else all.tensor(argument);
  }
  return all.apply(op, method);
}
