// A loop over the first axis of tensors, whose body is traced once.

import { isPlainObject, noMore, settings, whole } from "./checks.js";
import { arange } from "./create.js";
import { guard } from "./engine.js";
import { invalid, shown } from "./errors.js";
import type { Tensor as Handle, Tensors } from "./generated/simd.js";
import { adopt, slotsOf } from "./gradient.js";
import { scope } from "./scope.js";
import { Size } from "./size.js";
import { tensorsOf, withTensors } from "./slot.js";
import { Tensor } from "./tensor.js";

/** A tensor, nothing, or arrays and plain objects of these. */
export type TensorTree = Tensor | null | undefined | readonly TensorTree[] | { readonly [key: string]: TensorTree };

/** How `scan` runs. */
export interface ScanOptions {
  /** The number of steps. It is needed only where `xs` has no tensor. */
  length?: number | Size;
  /** Goes from the last entry to the first. Each output still has the place of its entry. */
  reverse?: boolean;
}

/** `tree` with each tensor replaced. `path` says where a tensor or a fault lies. */
function mapped(tree: unknown, path: string, replace: (tensor: Tensor, path: string) => unknown): unknown {
  if (tree === null || tree === undefined) return tree;
  if (tree instanceof Tensor) return replace(tree as Tensor, path);
  if (Array.isArray(tree)) return Array.from(tree, (part, at) => mapped(part, `${path}[${at}]`, replace));
  if (!isPlainObject(tree))
    throw invalid(`${path} is ${shown(tree)}`, "give tensors, alone or within arrays and plain objects");
  const parts = Object.entries(tree).map(([key, part]) => [key, mapped(part, `${path}.${key}`, replace)]);
  return Object.fromEntries(parts);
}

/** The tensors of `tree` in order, by their paths. */
function leavesOf(tree: unknown, name: string): [string, Tensor][] {
  const leaves: [string, Tensor][] = [];
  mapped(tree, name, (tensor, path) => leaves.push([path, tensor]));
  return leaves;
}

/** `tree` with the first of `tensors` in place of its tensors. It takes those out. */
function filled(tree: unknown, tensors: Tensor[]): unknown {
  return mapped(tree, "", () => tensors.shift());
}

/** The tensors of the next carry in the order of `init`'s, whatever the order of its keys. */
function matched(init: unknown, next: unknown): Tensor[] {
  const expected = leavesOf(init, "carry").map(([path]) => path);
  const found = leavesOf(next, "carry");
  const paths = found.map(([path]) => path);
  if (paths.length !== expected.length || !expected.every((path) => paths.includes(path))) {
    const message = `a scan starts with ${expected.join(", ") || "nothing"}, and its step gives ${paths.join(", ") || "nothing"}`;
    throw invalid(message, "return a carry with the arrays and keys of init");
  }
  return expected.flatMap((path) =>
    found
      .splice(
        found.findIndex((leaf) => leaf[0] === path),
        1,
      )
      .map((leaf) => leaf[1]),
  );
}

/**
 * JAX's `scan`: `[carry, y] = step(carry, x)` for each `x` along the first axis of `xs`, from `carry = init`. It gives
 * the last carry, and each `y` stacked along a new first axis. The carry keeps its dtypes and shapes.
 *
 * `step` is called once, and cannot read what it is given; the tensors that it makes are disposed of. Gradients reach
 * `init`, `xs` and any other tensor that it uses. The runtime must have started.
 */
export function scan<Carry extends TensorTree | [], X extends TensorTree | [], Y extends TensorTree | []>(
  step: (carry: Carry, x: X) => readonly [TensorTree, Y],
  init: Carry,
  xs: X,
  options: ScanOptions = {},
  ...extra: []
): [Carry, Y] {
  noMore("scan", extra);
  if (typeof step !== "function") throw invalid(`scan was given ${shown(step)}`, "give a function");
  const { length, reverse = false } = settings("scan", options, ["length", "reverse"]);
  if (typeof reverse !== "boolean") throw invalid(`reverse is ${shown(reverse)}`, "give true or false");
  const tensorsIn = (tree: unknown, name: string): Tensor[] => leavesOf(tree, name).map(([, tensor]) => tensor);

  let y: unknown;
  const traced = (handles: Handle[]): Tensor[] => {
    const given = handles.map(adopt);
    const result: unknown = step(filled(init, given) as Carry, filled(xs, given) as X);
    if (!Array.isArray(result) || result.length !== 2)
      throw invalid(`the step of a scan gave ${shown(result)}`, "return a pair, [carry, y]");
    y = result[1];
    return [...matched(init, result[0]), ...tensorsIn(y, "y")];
  };
  // Nothing may be thrown through the module.
  const thrown: unknown[] = [];
  const call = (handles: Handle[]): Tensors | undefined => {
    try {
      return scope(() => {
        const slots = slotsOf("the results of the step", traced(handles));
        return guard((wasm) => tensorsOf(wasm, slots));
      });
    } catch (error) {
      thrown.push(error);
      return undefined;
    }
  };

  return scope(() => {
    const scanned = tensorsIn(xs, "xs");
    if (length !== undefined) scanned.push(arange(length instanceof Size ? length : whole("length", length, 0)));
    if (!scanned.length) throw invalid("a scan has nothing to scan", "give xs or the option length");
    const carriedSlots = slotsOf("the tensors of init", tensorsIn(init, "init"));
    const scannedSlots = slotsOf("the tensors of xs", scanned);
    let results: Tensor[];
    try {
      results = guard((wasm) =>
        withTensors(wasm, carriedSlots, (first) =>
          withTensors(wasm, scannedSlots, (all) => wasm.scan(call, first, all, reverse)),
        ),
      ).map(adopt);
    } catch (error) {
      throw thrown.length ? thrown[0] : error;
    }
    return [filled(init, results) as Carry, filled(y, results) as Y];
  });
}
