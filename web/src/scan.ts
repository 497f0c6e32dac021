// A loop over the first axis of tensors, whose body is traced once.

import { callable, noMore, settings, truth, whole } from "./checks.js";
import { arange } from "./create.js";
import { invalid, shown } from "./errors.js";
import { scope } from "./scope.js";
import { Size } from "./size.js";
import type { Tensor } from "./tensor.js";
import { transform } from "./tracing.js";
import { filled, matched, tensorsIn, type TensorTree } from "./trees.js";

/** How `scan` runs. */
export interface ScanOptions {
  /** The number of steps. It is needed only where `xs` has no tensor. */
  length?: number | Size;
  /** Goes from the last entry to the first. Each output still has the place of its entry. */
  reverse?: boolean;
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
  callable("scan", step);
  const { length, reverse = false } = settings("scan", options, ["length", "reverse"]);
  truth("reverse", reverse);

  let y: unknown;
  const traced = (given: Tensor[]): Tensor[] => {
    const result: unknown = step(filled(init, given) as Carry, filled(xs, given) as X);
    if (!Array.isArray(result) || result.length !== 2)
      throw invalid(`the step of a scan gave ${shown(result)}`, "return a pair, [carry, y]");
    y = result[1];
    const carry = matched(init, result[0], "carry", (expected, found) =>
      invalid(
        `a scan starts with ${expected}, and its step gives ${found}`,
        "return a carry with the arrays and keys of init",
      ),
    );
    return [...carry, ...tensorsIn(y, "y")];
  };

  return scope(() => {
    const scanned = tensorsIn(xs, "xs");
    if (length !== undefined) scanned.push(arange(length instanceof Size ? length : whole("length", length, 0)));
    if (!scanned.length) throw invalid("a scan has nothing to scan", "give xs or the option length");
    const results = transform((wasm, pass) =>
      wasm.scan(pass.function(traced), pass.tensors(tensorsIn(init, "init")), pass.tensors(scanned), reverse),
    );
    return [filled(init, results) as Carry, filled(y, results) as Y];
  });
}
