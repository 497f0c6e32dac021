import type { Promotions } from "./promotion.js";

/**
 * The array that `data()` gives for each dtype. Bools are 0 or 1, halves and the storage types are widened, and each
 * complex number is its real and then its imaginary part.
 */
export interface Elements {
  bool: Uint8Array;
  u8: Uint8Array;
  i8: Int8Array;
  u16: Uint16Array;
  i16: Int16Array;
  u32: Uint32Array;
  i32: Int32Array;
  u64: BigUint64Array;
  i64: BigInt64Array;
  f16: Float32Array;
  bf16: Float32Array;
  f32: Float32Array;
  f64: Float64Array;
  c64: Float32Array;
  c128: Float64Array;
  u2: Float32Array;
  i2: Float32Array;
  u4: Float32Array;
  i4: Float32Array;
  f4e2m1: Float32Array;
  f8e4m3fn: Float32Array;
  f8e4m3fnuz: Float32Array;
  f8e5m2: Float32Array;
  f8e5m2fnuz: Float32Array;
  f8e8m0: Float32Array;
}

/** The type of a tensor's elements. */
export type DType = keyof Elements;

type Replaced<From extends DType, To extends DType> = { [D in DType]: D extends From ? To : D };
type Narrow = "bool" | "u8" | "i8" | "u16" | "i16";
type Wide = "u32" | "i32" | "u64" | "i64";

/** The dtype of a mean or a quotient: `f32` for bools and integers of up to 16 bits, and `f64` for wider ones. */
export type Floating<D extends DType> = Replaced<Wide, "f64">[Replaced<Narrow, "f32">[D]];

/** The dtype of a sum: `u64` for unsigned integers, and `i64` for signed ones and bools. */
export type Widened<D extends DType> = Replaced<"u8" | "u16" | "u32", "u64">[Replaced<
  "bool" | "i8" | "i16" | "i32",
  "i64"
>[D]];

/** The dtype of a complex number's parts. Any other is itself. */
export type Real<D extends DType> = Replaced<"c128", "f64">[Replaced<"c64", "f32">[D]];

/** The complex dtype that holds `D`. */
export type Complex<D extends DType> = { [E in DType]: E extends Wide | "f64" | "c128" ? "c128" : "c64" }[D];

type WithWhole<D extends DType> = Replaced<"bool", "i64">[D];

type WithNumber<D extends DType, N extends number> = number extends N
  ? WithWhole<D> | Floating<D>
  : `${N}` extends `${bigint}`
    ? WithWhole<D>
    : Floating<D>;

/**
 * The dtype of arithmetic with `Other`, as in NumPy. A number that is not whole makes floats of integers. A tensor
 * whose dtype the types do not know is taken to have `D`.
 */
export type Promoted<D extends DType, Other> = Other extends { readonly dtype: infer E extends DType }
  ? DType extends E
    ? D
    : Promotions[D][E]
  : Other extends number
    ? WithNumber<D, Other>
    : WithWhole<D>;

/** The dtype of a division by `Other`. */
export type Quotient<D extends DType, Other> = Floating<Promoted<D, Other>>;

/** The dtype of a choice between two operands. Two numbers give `f32`. */
export type Chosen<First, Second> = First extends { readonly dtype: infer D extends DType }
  ? Promoted<D, Second>
  : Second extends { readonly dtype: infer D extends DType }
    ? Promoted<D, First>
    : [First, Second] extends [number, number]
      ? "f32"
      : Promoted<"bool", First> | Promoted<"bool", Second>;

/** One element, as `item()` and `array()` give it. */
export type Item<D extends DType> = {
  [E in DType]: E extends "bool"
    ? boolean
    : E extends "i64" | "u64"
      ? bigint
      : E extends "c64" | "c128"
        ? [real: number, imaginary: number]
        : number;
}[D];

/** @internal The dtype of each complex one's parts. */
export const PARTS: Partial<Record<DType, DType>> = { c64: "f32", c128: "f64" };

/** @internal Each array's own dtype comes before the others that it serves. */
export const ARRAYS: { [D in DType]: { new (from: ArrayBuffer | number): Elements[D]; name: string } } = {
  u8: Uint8Array,
  i8: Int8Array,
  u16: Uint16Array,
  i16: Int16Array,
  u32: Uint32Array,
  i32: Int32Array,
  u64: BigUint64Array,
  i64: BigInt64Array,
  f32: Float32Array,
  f64: Float64Array,
  c64: Float32Array,
  c128: Float64Array,
  bool: Uint8Array,
  f16: Float32Array,
  bf16: Float32Array,
  u2: Float32Array,
  i2: Float32Array,
  u4: Float32Array,
  i4: Float32Array,
  f4e2m1: Float32Array,
  f8e4m3fn: Float32Array,
  f8e4m3fnuz: Float32Array,
  f8e5m2: Float32Array,
  f8e5m2fnuz: Float32Array,
  f8e8m0: Float32Array,
};

/** @internal By its tag, since an array from another realm is no instance of this one's classes. */
export function dtypeOf(view: ArrayBufferView): DType | undefined {
  const tag: unknown = Reflect.get(view, Symbol.toStringTag);
  if (tag === "Uint8ClampedArray") return "u8";
  if (tag === "Float16Array") return "f16";
  return (Object.keys(ARRAYS) as DType[]).find((dtype) => ARRAYS[dtype].name === tag);
}
