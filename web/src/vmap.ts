// Maps a function over an axis of tensors, with no loop.

import { callable, noMore, settings, whole } from "./checks.js";
import { invalid } from "./errors.js";
import { scope } from "./scope.js";
import type { Tensor } from "./tensor.js";
import { transform } from "./tracing.js";
import { checkArguments, filled, tensorsIn, type Given, type TensorTree } from "./trees.js";

/** Which axes `vmap` maps. */
export interface VmapOptions {
  /** The axis of all arguments, or one for each. An argument with `null` is the same for all entries. The default is 0. */
  inAxes?: number | readonly (number | null)[];
  /** Where the results have the mapped axis. The default is 0. */
  outAxes?: number;
}

function axesFor(inAxes: unknown, count: number): (number | null)[] {
  if (!Array.isArray(inAxes)) return Array<number>(count).fill(whole("inAxes", inAxes));
  if (inAxes.length !== count)
    throw invalid(`inAxes has the length ${inAxes.length}, for ${count} arguments`, "give an axis or null for each");
  return Array.from(inAxes, (axis, at) => (axis === null ? null : whole(`inAxes[${at}]`, axis)));
}

function moved(tensor: Tensor, from: number, to: number): Tensor {
  return from === to ? tensor : tensor.moveaxis(from, to);
}

/**
 * JAX's `vmap`: applies `work` to each entry along an axis of the arguments in `xs`, and stacks its results. Arguments
 * and results are tensors, or arrays and plain objects of them. `work` is called once, and cannot read what it is
 * given. The runtime must have started.
 */
export function vmap<Xs extends TensorTree[], Result extends TensorTree | []>(
  work: (...entries: Given<Xs>) => Result,
  xs: readonly [...Xs],
  options: VmapOptions = {},
  ...extra: []
): Result {
  noMore("vmap", extra);
  callable("vmap", work);
  checkArguments("the tensors", xs);
  const { inAxes = 0, outAxes = 0 } = settings("vmap", options, ["inAxes", "outAxes"]);
  const axes = axesFor(inAxes, xs.length);
  whole("outAxes", outAxes);
  let result: Result;
  const traced = (entries: Tensor[]): Tensor[] => {
    result = work(...(axes.map((axis, at) => (axis === null ? xs[at] : filled(xs[at], entries))) as Xs));
    return tensorsIn(result, "result");
  };
  return scope(() => {
    const leading = axes.flatMap((axis, at) =>
      axis === null ? [] : tensorsIn(xs[at], `xs[${at}]`).map((x) => moved(x, axis, 0)),
    );
    const stacks = transform((wasm, pass) => wasm.vmap(pass.function(traced), pass.tensors(leading)));
    return filled(
      result,
      stacks.map((stack) => moved(stack, 0, outAxes)),
    ) as Result;
  });
}
