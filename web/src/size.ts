// The size of an axis inside a trace, where it may be a symbol.

import type { Wasm } from "./builds.js";
import { noMore, whole } from "./checks.js";
import { guard } from "./engine.js";
import { invalid } from "./errors.js";
import type { Size as Handle, Sizes } from "./generated/relaxed.js";

/** @internal Makes a handle, for a call that uses it up. */
export type MakeSize = (wasm: Wasm) => Handle;

let handleOf: (size: Size) => Handle;

/**
 * A whole number, or inside `jit` an expression over named sizes. It comes from a tensor's `size`, and ops take it
 * wherever they take a size or a number.
 */
export class Size {
  // It is small, so the garbage collector is left to free it.
  readonly #handle: Handle;

  static {
    handleOf = (size): Handle => size.#handle;
  }

  /** Sizes come from tensors. */
  constructor(notPublic: never);
  /** @internal */
  constructor(make: MakeSize);
  constructor(make: MakeSize) {
    if (typeof make !== "function") throw invalid("Size has no public constructor", "use a tensor's size(axis)");
    this.#handle = guard(make);
  }

  /** The sum. */
  add(other: number | Size, ...extra: []): Size {
    noMore("add", extra);
    return this.#join("+", other);
  }

  /** The difference. */
  sub(other: number | Size, ...extra: []): Size {
    noMore("sub", extra);
    return this.#join("-", other);
  }

  /** The product. */
  mul(other: number | Size, ...extra: []): Size {
    noMore("mul", extra);
    return this.#join("*", other);
  }

  /** The quotient, rounded down. */
  div(other: number | Size, ...extra: []): Size {
    noMore("div", extra);
    return this.#join("/", other);
  }

  /** The number. It throws if that depends on a symbol. */
  valueOf(): number {
    return guard(() => this.#handle.share().value());
  }

  /** Such as `2*tokens+1`. */
  toString(): string {
    return guard(() => this.#handle.share().text());
  }

  #join(op: string, other: number | Size): Size {
    const make = sizeMaker("the other size", other);
    return new Size((wasm) => this.#handle.share().join(op, make(wasm)));
  }
}

/** @internal */
export function sizeMaker(what: string, size: unknown): MakeSize {
  if (size instanceof Size) return () => handleOf(size).share();
  const number = whole(what, size);
  return (wasm) => wasm.Size.of(number);
}

/** @internal */
export function packed(wasm: Wasm, makers: readonly MakeSize[]): Sizes {
  const sizes = new wasm.Sizes();
  for (const make of makers) sizes.push(make(wasm));
  return sizes;
}
