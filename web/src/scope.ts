import { callable, isPlainObject, noMore } from "./checks.js";

interface Owned {
  dispose(): void;
}

/** What has been made in each scope that is open, innermost last. */
const scopes: Owned[][] = [];

/** @internal */
export function track(tensor: Owned): void {
  scopes.at(-1)?.push(tensor);
}

/**
 * Calls `work`, and disposes of every tensor that it makes, except those that it returns: alone, or within arrays and
 * plain objects. If it returns a promise, that happens when the promise settles; but tensors that are made after an
 * `await` are not covered.
 */
export function scope<T>(work: () => T, ...extra: []): T {
  noMore("scope", extra);
  callable("scope", work);
  const made: Owned[] = [];
  let result: T | undefined;
  scopes.push(made);
  try {
    result = work();
  } finally {
    scopes.pop();
    if (!(result instanceof Promise)) sweep(made, result).forEach(track);
  }
  if (!(result instanceof Promise)) return result;
  let settled: unknown;
  return result.then((value) => (settled = value as unknown)).finally(() => sweep(made, settled)) as T;
}

/** Disposes of what `result` does not hold, and gives the rest. */
function sweep(made: Owned[], result: unknown): Owned[] {
  const held = new Set([result]);
  // The loop also reaches what it adds.
  for (const value of held) {
    if (!Array.isArray(value) && !isPlainObject(value)) continue;
    for (const part of Object.values(value)) if (typeof part === "object") held.add(part);
  }
  for (const tensor of made) if (!held.has(tensor)) tensor.dispose();
  return made.filter((tensor) => held.has(tensor));
}
