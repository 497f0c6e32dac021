// Arguments as plain JavaScript may give them. Passed on unchecked, they would be coerced without a word.

import { ARRAYS, type DType } from "./dtypes.js";
import { invalid, shown } from "./errors.js";

const LARGEST = 2 ** 31 - 1;

export function number(what: string, value: unknown): number {
  if (typeof value !== "number") throw invalid(`${what} is ${shown(value)}`, "give a number");
  return value;
}

export function whole(what: string, value: unknown, least = -LARGEST): number {
  if (typeof value !== "number" || !Number.isInteger(value) || value < least || value > LARGEST) {
    const range = least === -LARGEST ? "" : ` from ${least} to ${LARGEST}`;
    throw invalid(`${what} is ${shown(value)}`, `give a whole number${range}`);
  }
  return value;
}

export function wholes(what: string, values: unknown, least?: number): number[] {
  if (!Array.isArray(values)) throw invalid(`${what} is ${shown(values)}`, "give an array of whole numbers");
  return Array.from(values, (value, at) => whole(`${what}[${at}]`, value, least));
}

export function knownDType<D extends DType>(dtype: D): D {
  if (!Object.keys(ARRAYS).includes(dtype)) {
    throw invalid(`${shown(dtype)} is not a dtype`, `use one of ${Object.keys(ARRAYS).join(", ")}`);
  }
  return dtype;
}
