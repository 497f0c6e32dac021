// Branches and loops that depend on values, and so can be traced.

import { callable, noMore } from "./checks.js";
import { invalid } from "./errors.js";
import { scope } from "./scope.js";
import { slotOf } from "./slot.js";
import type { Tensor } from "./tensor.js";
import { single, transform } from "./tracing.js";
import { checkArguments, filled, matched, tensorsIn, type Given, type TensorTree } from "./trees.js";

/**
 * What `yes` gives for `operands` if `condition`, which is one bool, is true, and else what `no` does. Both are
 * computed, and give the same dtypes and shapes. The other branch's gradient for `operands` is left out even if it is
 * not finite. The runtime must have started.
 */
export function cond<Result extends TensorTree | [], Operands extends TensorTree[] = []>(
  condition: Tensor,
  yes: (...operands: Given<Operands>) => Result,
  no: (...operands: Given<Operands>) => TensorTree,
  operands?: readonly [...Operands],
  ...extra: []
): Result {
  noMore("cond", extra);
  const slot = slotOf("the condition", condition);
  callable("cond", yes);
  callable("cond", no);
  const given = operands ?? [];
  checkArguments("the operands", given);
  let result: Result;
  const ifTrue = (tensors: Tensor[]): Tensor[] => {
    result = yes(...(filled(given, tensors) as Operands));
    return tensorsIn(result, "result");
  };
  const ifFalse = (tensors: Tensor[]): Tensor[] =>
    matched(result, no(...(filled(given, tensors) as Operands)), "result", (expected, found) =>
      invalid(
        `one branch of a cond gives ${expected}, and the other ${found}`,
        "return the same arrays and keys from both",
      ),
    );
  return scope(() => {
    const chosen = transform((wasm, pass) =>
      wasm.cond(slot.handle, pass.function(ifTrue), pass.function(ifFalse), pass.tensors(tensorsIn(given, "operands"))),
    );
    return filled(result, chosen) as Result;
  });
}

/**
 * JAX's `while_loop`: replaces `init` with what `body` makes of it, for as long as `condition` gives true. The carry
 * keeps its dtypes and shapes. Each function is called once, and cannot read what it is given. There is no gradient;
 * `scan` has one. The runtime must have started.
 */
export function whileLoop<Carry extends TensorTree | []>(
  condition: (carry: Carry) => Tensor,
  body: (carry: Carry) => TensorTree,
  init: Carry,
  ...extra: []
): Carry {
  noMore("whileLoop", extra);
  callable("whileLoop", condition);
  callable("whileLoop", body);
  const goesOn = (carried: Tensor[]): Tensor[] => single("the condition", condition(filled(init, carried) as Carry));
  const step = (carried: Tensor[]): Tensor[] =>
    matched(init, body(filled(init, carried) as Carry), "carry", (expected, found) =>
      invalid(
        `a whileLoop starts with ${expected}, and its body gives ${found}`,
        "return a carry with the arrays and keys of init",
      ),
    );
  return scope(() => {
    const last = transform((wasm, pass) =>
      wasm.while_loop(pass.function(goesOn), pass.function(step), pass.tensors(tensorsIn(init, "init"))),
    );
    return filled(init, last) as Carry;
  });
}
