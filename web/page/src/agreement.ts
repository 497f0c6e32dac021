// Compares the outputs of two runs of a model.

import type { HostTensor, ModelResult } from "./protocol.js";
import { jsonNumber, type Check } from "./report.js";

const TOLERANCE = 1e-3;
const NARROW_TOLERANCE = 3e-2;

/** What the other runs of a model are compared with. */
export interface Reference {
  name: string;
  outputs: HostTensor[];
  tolerance: number;
}

/** Rounding moves some models' outputs far. Twice what the first runtime differs from itself by is then allowed too. */
export function referenceOf(
  name: string,
  { outputs, plainOutputs = outputs }: ModelResult,
  isNarrow: boolean,
): Reference {
  const least = isNarrow || outputs.some(({ dtype }) => dtype.endsWith("f16")) ? NARROW_TOLERANCE : TOLERANCE;
  const spread = largestError(outputs, plainOutputs);
  return { name, outputs: plainOutputs, tolerance: Number.isFinite(spread) ? Math.max(least, 2 * spread) : least };
}

export function compareOutputs(found: HostTensor[], { name, outputs, tolerance }: Reference): Check {
  const error = largestError(found, outputs);
  return { passed: error <= tolerance, error: jsonNumber(error), tolerance, against: name };
}

function largestError(found: HostTensor[], expected: HostTensor[]): number {
  const namesake = (name: string): HostTensor | undefined => found.find((output) => output.name === name);
  const errors = expected.map((output) => relativeError(namesake(output.name), output));
  return found.length === expected.length ? Math.max(0, ...errors) : Infinity;
}

/** The largest difference over the largest magnitude. Integers, NaN and the infinities must be the same in both. */
function relativeError(found: HostTensor | undefined, expected: HostTensor): number {
  if (!found || found.shape.join() !== expected.shape.join()) return Infinity;
  const isFloat = expected.dtype.includes("f");
  let [difference, magnitude] = [0, 0];
  for (let at = 0; at < expected.data.length; at++) {
    const [actual, other] = [Number(found.data[at]), Number(expected.data[at])];
    if (isFloat && Number.isFinite(actual) && Number.isFinite(other)) {
      difference = Math.max(difference, Math.abs(actual - other));
      magnitude = Math.max(magnitude, Math.abs(other));
    } else if (!Object.is(found.data[at], expected.data[at])) return Infinity;
  }
  return difference && difference / magnitude;
}
