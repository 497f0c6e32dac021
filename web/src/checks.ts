// Arguments as plain JavaScript may give them. Passed on unchecked, they would be coerced without a word.

import { ARRAYS, type DType } from "./dtypes.js";
import { invalid, shown } from "./errors.js";

const LARGEST = 2 ** 31 - 1;

export function number(what: string, value: unknown): number {
  if (typeof value !== "number") throw invalid(`${what} is ${shown(value)}`, "give a number");
  return value;
}

export function truth(what: string, value: unknown): boolean {
  if (typeof value !== "boolean") throw invalid(`${what} is ${shown(value)}`, "give true or false");
  return value;
}

export function callable(call: string, value: unknown): void {
  if (typeof value !== "function") throw invalid(`${call} was given ${shown(value)}`, "give a function");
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

/** Of any realm. */
export function isPlainObject(value: unknown): value is object {
  const prototype: unknown = typeof value === "object" && value !== null ? Object.getPrototypeOf(value) : undefined;
  return prototype !== undefined && (prototype === null || Object.getPrototypeOf(prototype) === null);
}

export function record<T extends object>(what: string, value: T, help: string): T {
  if (!isPlainObject(value)) throw invalid(`${what} is ${shown(value)}`, help);
  return value;
}

/** An option that is misspelt, or is another library's, would otherwise be ignored. */
export function settings<T extends object>(call: string, given: T, known: readonly (keyof T & string)[]): T {
  const help = `give an object with any of ${known.join(", ")}`;
  for (const [key, value] of Object.entries(record(`the argument for the options of ${call}`, given, help))) {
    if (!(known as readonly string[]).includes(key)) throw invalid(`${call} has no option ${shown(key)}`, help);
    if (value === undefined) continue;
    if (value === null) throw invalid(`${key} is null`, "leave it out");
    if (key === "signal" && typeof (value as AbortSignal).throwIfAborted !== "function") {
      throw invalid(`signal is ${shown(value)}`, "give an AbortController's signal");
    }
    if (key === "onProgress" && typeof value !== "function")
      throw invalid(`${key} is ${shown(value)}`, "give a function");
  }
  return given;
}

/** Refuses further arguments, such as those that other libraries' calls of the same name take. */
export function noMore(call: string, extra: readonly unknown[], help = "leave it out"): void {
  const given = extra.find((argument) => argument !== undefined);
  if (given !== undefined) throw invalid(`${call} does not take the argument ${shown(given)}`, help);
}

/** A buffer that was transferred has no bytes left, and refuses a view. */
export function viewOf(buffer: ArrayBufferLike, offset = 0, length = buffer.byteLength): Uint8Array<ArrayBuffer> {
  try {
    return new Uint8Array(buffer as ArrayBuffer, offset, length);
  } catch {
    throw invalid("the buffer has been transferred", "transfer it after the call has finished, or pass a copy");
  }
}
