// Gradients of functions of tensors.

import { callable, noMore, settings, truth } from "./checks.js";
import type { DType } from "./dtypes.js";
import { invalid, shown } from "./errors.js";
import { scope } from "./scope.js";
import { withTensors } from "./slot.js";
import { perform } from "./tasks.js";
import type { Tensor } from "./tensor.js";
import { single, slotsOf, transform } from "./tracing.js";
import { checkArguments, filled, matched, tensorsIn, type Given, type TensorTree } from "./trees.js";

interface Differentiated {
  value: Tensor;
  gradients: unknown;
  aux?: unknown;
}

function differentiated(call: string, work: unknown, at: unknown, options: { hasAux?: boolean }): Differentiated {
  callable(call, work);
  checkArguments("the tensors", at);
  const hasAux = truth("hasAux", settings(call, options, ["hasAux"]).hasAux ?? false);
  let aux: unknown;
  const traced = (given: Tensor[]): Tensor[] => {
    const result = (work as (...all: unknown[]) => unknown)(...(filled(at, given) as unknown[]));
    if (!hasAux) return single("the function", result);
    if (!Array.isArray(result) || result.length !== 2)
      throw invalid(`the function gave ${shown(result)}`, "with hasAux, return a pair, [value, aux]");
    aux = result[1];
    return single("the function", result[0]);
  };
  const [value, ...gradients] = transform((wasm, pass) =>
    wasm.value_and_grad(pass.function(traced), pass.tensors(tensorsIn(at, "at"))),
  );
  return { value: value!, gradients: filled(at, gradients), ...(hasAux && { aux }) };
}

/**
 * The value of `work`, which gives one number, and its gradients with respect to each argument in `at`. An argument is
 * a tensor, or arrays and plain objects of them, and its gradient has the same form. With `hasAux`, `work` gives
 * `[value, aux]`, and `aux` is handed on.
 *
 * The results are lazy; `evalAll` computes them in one pass. `work` may take gradients itself, and cannot read what it
 * is given. The runtime must have started.
 */
export function valueAndGrad<At extends TensorTree[]>(
  work: (...at: Given<At>) => Tensor,
  at: readonly [...At],
  options?: { hasAux?: false },
): { value: Tensor; gradients: At };
export function valueAndGrad<At extends TensorTree[], Aux>(
  work: (...at: Given<At>) => readonly [Tensor, Aux],
  at: readonly [...At],
  options: { hasAux: true },
): { value: Tensor; gradients: At; aux: Aux };
export function valueAndGrad(work: unknown, at: unknown, options = {}, ...extra: []): Differentiated {
  noMore("valueAndGrad", extra);
  return scope(() => differentiated("valueAndGrad", work, at, options));
}

/** The gradients of `valueAndGrad`; with `hasAux`, those and `aux`. */
export function grad<At extends TensorTree[]>(
  work: (...at: Given<At>) => Tensor,
  at: readonly [...At],
  options?: { hasAux?: false },
): At;
export function grad<At extends TensorTree[], Aux>(
  work: (...at: Given<At>) => readonly [Tensor, Aux],
  at: readonly [...At],
  options: { hasAux: true },
): { gradients: At; aux: Aux };
export function grad(work: unknown, at: unknown, options: { hasAux?: boolean } = {}, ...extra: []): unknown {
  noMore("grad", extra);
  return scope(() => {
    const { gradients, aux } = differentiated("grad", work, at, options);
    return options.hasAux ? { gradients, aux } : gradients;
  });
}

/**
 * The `value` that `work` gives for the arguments in `at`, with the `gradient` that it also gives. That is a function
 * from the value's gradient to an array of those of the arguments, and may use whatever `work` made. The runtime must
 * have started.
 */
export function customGradient<At extends TensorTree[], D extends DType>(
  work: (...at: Given<At>) => { value: Tensor<D>; gradient: (upstream: Tensor) => readonly TensorTree[] },
  at: readonly [...At],
): Tensor<D>;
export function customGradient<At extends TensorTree[], Value extends TensorTree | []>(
  work: (...at: Given<At>) => { value: Value; gradient: (upstream: Value) => readonly TensorTree[] },
  at: readonly [...At],
): Value;
export function customGradient<At extends TensorTree[], Value extends TensorTree | []>(
  work: (...at: Given<At>) => { value: Value; gradient: (upstream: Value) => readonly TensorTree[] },
  at: readonly [...At],
  ...extra: []
): Value {
  noMore("customGradient", extra);
  callable("customGradient", work);
  checkArguments("the tensors", at);
  let made: ReturnType<typeof work>;
  const forward = (given: Tensor[]): Tensor[] => {
    made = work(...(filled(at, given) as At));
    if (typeof (made as Partial<typeof made> | undefined)?.gradient !== "function")
      throw invalid(
        "the function of a customGradient gave no gradient",
        "return { value, gradient: (upstream) => [..] }",
      );
    return tensorsIn(made.value, "value");
  };
  const backward = (upstream: Tensor[]): Tensor[] =>
    matched(at, made.gradient(filled(made.value, upstream) as Value), "at", (expected, found) =>
      invalid(`a custom gradient is for ${expected}, and gives ${found}`, "return an array with one for each argument"),
    );
  return scope(() => {
    const values = transform((wasm, pass) =>
      wasm.custom_gradient(pass.function(forward), pass.function(backward), pass.tensors(tensorsIn(at, "at"))),
    );
    return filled(made.value, values) as Value;
  });
}

/** `eval` for several tensors in one run, so that what they share is computed once. */
export async function evalAll(tensors: readonly Tensor[], ...extra: []): Promise<void> {
  noMore("evalAll", extra);
  const slots = slotsOf("the tensors", tensors);
  await perform((wasm) => withTensors(wasm, slots, (all) => all.eval()));
}
