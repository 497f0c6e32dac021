// The arguments of an op, checked when it is called and passed once the runtime has started.

import type { Wasm } from "./builds.js";
import { knownDType, number, truth, whole, wholes } from "./checks.js";
import type { DType } from "./dtypes.js";
import { invalid, shown } from "./errors.js";
import type { Arguments } from "./generated/relaxed.js";
import { packed, Size, sizeMaker, type MakeSize } from "./size.js";
import { slotOf, tensorsOf, type Slot } from "./slot.js";

/** Adds itself to an op's arguments. */
export type Argument = (all: Arguments, wasm: Wasm) => void;

export const absent: Argument = (all) => all.absent();

export function tensor(call: string, value: unknown): Argument {
  const slot = slotOf(`an operand of ${call}`, value);
  return (all) => all.tensor(slot.handle);
}

export function tensors(call: string, values: unknown): Argument {
  if (!Array.isArray(values)) throw invalid(`${call} was given ${shown(values)}`, "give an array of tensors");
  const slots = Array.from(values, (value): [string, Slot] => ["", slotOf(`an operand of ${call}`, value)]);
  return (all, wasm) => all.tensors(tensorsOf(wasm, slots));
}

export function operand(call: string, value: unknown): Argument {
  if (typeof value === "bigint" && !Number.isSafeInteger(Number(value)))
    throw invalid(`${call} was given ${shown(value)}, which is past 2⁵³`, "make a tensor of it");
  if (typeof value === "number" || typeof value === "bigint") return (all) => all.number(Number(value));
  return value instanceof Size ? size(call, value) : tensor(call, value);
}

/** Two operands that decide a dtype between them. Two numbers are `f32`, as in `tensor`. */
export function pair(call: string, ...both: [unknown, unknown]): Argument[] {
  const convert = both.every((value) => typeof value === "number") ? real : operand;
  return both.map((value) => convert(call, value));
}

export function size(what: string, value: unknown): Argument {
  const make = sizeMaker(what, value);
  return (all, wasm) => all.size(make(wasm));
}

export function integer(what: string, value: unknown): Argument {
  return size(what, whole(what, value));
}

export function count(what: string, value: unknown): Argument {
  return size(what, whole(what, value, 0));
}

export function real(what: string, value: unknown): Argument {
  const checked = number(what, value);
  return (all) => all.float(checked);
}

export function flag(what: string, value: unknown): Argument {
  const checked = truth(what, value);
  return (all) => all.flag(checked);
}

export function text(what: string, value: unknown): Argument {
  if (typeof value !== "string") throw invalid(`${what} is ${shown(value)}`, "give a string");
  return (all) => all.text(value);
}

export function realOrText(what: string, value: unknown): Argument {
  return typeof value === "string" ? text(what, value) : real(what, value);
}

export function dtype(value: DType): Argument {
  return text("dtype", knownDType(value));
}

function list(sizes: MakeSize[]): Argument {
  return (all, wasm) => all.list(packed(wasm, sizes));
}

function sizesOf(what: string, values: unknown): MakeSize[] {
  if (!Array.isArray(values)) throw invalid(`${what} is ${shown(values)}`, "give an array of whole numbers");
  return Array.from(values, (value, at) => sizeMaker(`${what}[${at}]`, value));
}

export function shape(what: string, values: unknown): Argument {
  return list(sizesOf(what, values));
}

export function order(what: string, values: unknown): Argument {
  return shape(what, wholes(what, values));
}

export function oneOrSeveral(what: string, values: unknown): Argument {
  return order(what, typeof values === "number" ? [whole(what, values)] : values);
}

/** What goes before and after an axis. One size is for both. */
function ends(what: string, value: unknown): MakeSize[] {
  if (!Array.isArray(value)) return Array<MakeSize>(2).fill(sizeMaker(what, value));
  if (value.length !== 2)
    throw invalid(`${what} has the length ${value.length}`, "give a pair [before, after] for each axis");
  return sizesOf(what, value);
}

function endsOfEach(what: string, values: unknown[]): MakeSize[] {
  return Array.from(values, (value, axis) => ends(`${what}[${axis}]`, value)).flat();
}

export function widths(what: string, value: unknown): Argument {
  return list(Array.isArray(value) && value.some(Array.isArray) ? endsOfEach(what, value) : ends(what, value));
}

/** Of a window over `x`. */
export function padding(value: unknown, x: unknown): Argument {
  if (typeof value === "string") return text("padding", value);
  if (!Array.isArray(value)) return order("padding", [whole("padding", value, 0)]);
  const slot = slotOf("the tensor", x);
  const axes = value.length;
  const add = list(endsOfEach("padding", value));
  return (all, wasm) => {
    if (slot.handle.shape().length - 2 !== axes) {
      const message = `padding has the length ${axes}, and the tensor is ${slot.handle.text()}`;
      throw invalid(message, "give one entry for each axis after the batch and the channels");
    }
    add(all, wasm);
  };
}
