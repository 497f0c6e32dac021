// Tensors within arrays and plain objects, which transforms take apart and put together again.

import { isPlainObject } from "./checks.js";
import { invalid, shown } from "./errors.js";
import { Tensor } from "./tensor.js";

/** A tensor, nothing, or arrays and plain objects of these. */
export type TensorTree = Tensor | null | undefined | readonly TensorTree[] | { readonly [key: string]: TensorTree };

/** The arguments of a transform's function. It is `NoInfer`, which would not let that function take fewer of them. */
export type Given<Arguments extends TensorTree[]> = [Arguments][Arguments extends unknown ? 0 : never];

/** @internal `tree` with each tensor replaced. `path` says where a tensor or a fault lies. */
export function mapped(tree: unknown, path: string, replace: (tensor: Tensor, path: string) => unknown): unknown {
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

/** @internal `tree` with the first of `tensors` in place of its tensors. It takes those out. */
export function filled(tree: unknown, tensors: Tensor[]): unknown {
  return mapped(tree, "", () => tensors.shift());
}

/** @internal */
export function tensorsIn(tree: unknown, name: string): Tensor[] {
  return leavesOf(tree, name).map(([, tensor]) => tensor);
}

/**
 * @internal The tensors of `tree` in the order of `model`'s, whatever the order of its keys. `mismatch` words the error
 * from the paths of both.
 */
export function matched(
  model: unknown,
  tree: unknown,
  name: string,
  mismatch: (expected: string, found: string) => Error,
): Tensor[] {
  const expected = leavesOf(model, name).map(([path]) => path);
  const found = leavesOf(tree, name);
  const paths = found.map(([path]) => path);
  if (paths.length !== expected.length || !expected.every((path) => paths.includes(path)))
    throw mismatch(expected.join(", ") || "nothing", paths.join(", ") || "nothing");
  return expected.map((path) => {
    const at = found.findIndex((leaf) => leaf[0] === path);
    return found.splice(at, 1)[0]![1];
  });
}

/** @internal A transform takes the arguments of its function in an array. */
export function checkArguments(what: string, given: unknown): void {
  if (!Array.isArray(given))
    throw invalid(
      `${what} are ${given instanceof Tensor ? "one tensor" : shown(given)}`,
      "give an array with an entry for each argument of the function",
    );
}
