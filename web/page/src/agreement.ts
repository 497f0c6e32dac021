// Compares the outputs of two runs of a model.

import type { HostTensor } from "./protocol.js";
import { jsonNumber, type Check } from "./report.js";

const TOLERANCE = 1e-3;
const HALF_TOLERANCE = 3e-2;

export function compareOutputs(found: HostTensor[], expected: HostTensor[], against: string): Check {
  const namesake = (name: string): HostTensor | undefined => found.find((output) => output.name === name);
  const errors = expected.map((output) => relativeError(namesake(output.name), output));
  const error = found.length === expected.length ? Math.max(0, ...errors) : Infinity;
  const tolerance = expected.some(({ dtype }) => dtype.endsWith("f16")) ? HALF_TOLERANCE : TOLERANCE;
  return { passed: error <= tolerance, error: jsonNumber(error), tolerance, against };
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
