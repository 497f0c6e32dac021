// NumPy's indices, and TF.js's slices, in JavaScript's values.

import type { Wasm } from "./builds.js";
import { isPlainObject, settings, whole, wholes } from "./checks.js";
import { tensor } from "./create.js";
import { expectOp } from "./chunks.js";
import { free, guard } from "./engine.js";
import { invalid, shown } from "./errors.js";
import type { Index as Handle, Tensor as TensorHandle } from "./generated/relaxed.js";
import { Size, sizeMaker } from "./size.js";
import { slotOf } from "./slot.js";
import { Tensor } from "./tensor.js";

/** As in Python: a negative end counts from the end, and one past an end is that end. */
export interface Slice {
  /** By default, the first position in the direction of `step`. */
  start?: number | Size;
  /** It is left out. */
  stop?: number | Size;
  /** Negative to go backward. The default is 1. */
  step?: number;
}

/**
 * One part of an index: a position; a slice, which may be written as in Python, such as `":"` or `"1:-1:2"`; positions
 * in an array or a tensor of integers; `null` for a new axis; or `"..."` for all the axes that the others leave.
 */
export type IndexPart = number | Size | Slice | `${string}:${string}` | readonly number[] | Tensor | null | "...";

/** How `indexPut` joins. */
export interface IndexPutOptions {
  /** How an element is joined with what lands on it. The default is "replace". */
  reduce?: "replace" | "sum" | "prod" | "min" | "max";
}

/** @internal */
export const JOINS = ["replace", "sum", "prod", "min", "max"];

type AddPart = (index: Handle, wasm: Wasm) => void;

const PARTS_HELP = 'give a whole number, a slice such as "1:3" or { start, stop, step }, positions, null or "..."';

function parsed(what: string, text: string): Slice {
  const fields = text.split(":").map((field) => field.trim());
  if (fields.length < 2 || fields.length > 3 || !fields.every((field) => /^(-?\d+)?$/.test(field)))
    throw invalid(`${what} is ${shown(text)}`, PARTS_HELP);
  const [start, stop, step] = fields.map((field) => (field ? Number(field) : undefined));
  return { start, stop, step };
}

function slicePart(slice: Slice): AddPart {
  const { start, stop, step = 1 } = settings("a slice", slice, ["start", "stop", "step"]);
  const makeStart = start === undefined ? undefined : sizeMaker("start", start);
  const makeStop = stop === undefined ? undefined : sizeMaker("stop", stop);
  whole("step", step);
  return (index, wasm) => index.slice(makeStart?.(wasm), makeStop?.(wasm), step);
}

function partOf(part: unknown, what: string): AddPart {
  if (part === null) return (index) => index.new_axis();
  if (part === "...") return (index) => index.ellipsis();
  if (typeof part === "string") return slicePart(parsed(what, part));
  if (isPlainObject(part)) return slicePart(part);
  if (Array.isArray(part)) return partOf(tensor(wholes(what, part), undefined, "i64"), what);
  if (part instanceof Tensor) {
    const slot = slotOf(what, part);
    return (index) => index.tensor(slot.handle);
  }
  if (typeof part !== "number" && !(part instanceof Size)) throw invalid(`${what} is ${shown(part)}`, PARTS_HELP);
  const make = sizeMaker(what, part);
  return (index, wasm) => index.at(make(wasm));
}

/** @internal Makes a handle, for a call that uses it up. It may make tensors, so it belongs in a scope. */
export function indexMaker(parts: unknown): (wasm: Wasm) => Handle {
  if (!Array.isArray(parts))
    throw invalid(`the index is ${shown(parts)}`, 'give an array with a part for each axis, such as [0, "1:3"]');
  expectOp();
  const all = Array.from(parts, (part, at) => partOf(part, `index[${at}]`));
  return (wasm) => {
    const index = new wasm.Index();
    try {
      guard(() => all.forEach((add) => add(index, wasm)));
    } catch (error) {
      free(index);
      throw error;
    }
    return index;
  };
}

/** @internal The index for TF.js's `slice(begin, size)` of `x`. Unlike Python's slices, it may not pass an end. */
export function block(x: TensorHandle, begin: number[], size: number[]): Slice[] {
  const shape = x.shape();
  return Array.from({ length: Math.max(begin.length, size.length) }, (_, axis) => {
    const start = begin[axis] ?? 0;
    const length = size[axis] ?? -1;
    const stop = length === -1 ? undefined : start + length;
    const available = shape[axis];
    if (available === undefined || (available >= 0 && (stop ?? start) > available)) {
      const message = `slice: the block of [${size.join(", ")}] from [${begin.join(", ")}] does not fit ${x.text()}`;
      throw invalid(message, "a size of -1 takes the rest of its axis");
    }
    return { start, stop };
  });
}
