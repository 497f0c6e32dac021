// Tensors from JavaScript's own arrays.

import { knownDType, noMore, viewOf, whole, wholes } from "./checks.js";
import { expectOp } from "./chunks.js";
import { dtypeOf, PARTS, type DType, type Elements } from "./dtypes.js";
import { isRunning } from "./engine.js";
import { invalid, shown } from "./errors.js";
import { scope } from "./scope.js";
import { Size, sizeMaker } from "./size.js";
import { Slot } from "./slot.js";
import { Tensor } from "./tensor.js";

type Nested<T> = T | readonly Nested<T>[];

/** A typed array; or a number, bigint or boolean, alone or in arrays of any depth. */
export type TensorData = Elements[DType] | Uint8ClampedArray | Nested<number> | Nested<bigint> | Nested<boolean>;

type Native = `${"u" | "i"}${8 | 16 | 32 | 64}` | "f32" | "f64";

/** The dtype of a typed array. */
type DTypeOf<Data> = Data extends Uint8ClampedArray
  ? "u8"
  : { [D in Native]: Data extends Elements[D] ? D : never }[Native];

const MAX_RANK = 16;
/** As in web/engine/src/tensor.rs. More need the chunk of ops. */
const MOST_CONVERTED_SINGLY = 1 << 16;

/**
 * A tensor with a copy of `data`, in row-major order. The shape is by default that of `data`. The dtype is by default
 * that of a typed array; numbers are `f32`, bigints `i64` and booleans `bool`. A value that an integer dtype cannot
 * hold is an error. A complex number is two values, the real part first.
 */
export function tensor<D extends DType>(data: TensorData, shape: readonly number[] | undefined, dtype: D): Tensor<D>;
export function tensor(data: Float32Array | Nested<number>, shape?: readonly number[]): Tensor<"f32">;
export function tensor(data: BigInt64Array | Nested<bigint>, shape?: readonly number[]): Tensor<"i64">;
export function tensor(data: Nested<boolean>, shape?: readonly number[]): Tensor<"bool">;
export function tensor<Data extends Elements[DType] | Uint8ClampedArray>(
  data: Data,
  shape?: readonly number[],
): Tensor<DTypeOf<Data>>;
export function tensor(data: TensorData, shape?: readonly number[]): Tensor;
export function tensor(data: TensorData, shape?: readonly number[], dtype?: DType, ...extra: []): Tensor {
  noMore("tensor", extra);
  const part = dtype && PARTS[knownDType(dtype)];
  if (part) return scope(() => fromParts(data, shape, part));
  const source = ArrayBuffer.isView(data) ? fromView(data) : fromNested(data, dtype);
  const known = {
    shape: Object.freeze(shape === undefined ? source.shape : wholes("shape", shape, 0)),
    dtype: knownDType(dtype ?? source.dtype),
  };
  const count = known.shape.reduce((product, size) => product * size, 1);
  if (count !== source.view.length) {
    const message = `shape [${known.shape.join(", ")}] holds ${count} values, but ${source.view.length} were given`;
    throw invalid(message, "give one value for each element");
  }
  const { buffer, byteOffset, byteLength } = source.view;
  const given = viewOf(buffer, byteOffset, byteLength);
  const isConverted = source.stored !== known.dtype;
  if (isConverted && (count > MOST_CONVERTED_SINGLY || /^([iu][24]|f[48].*)$/.test(known.dtype))) expectOp();
  const bytes = isRunning() ? given : given.slice();
  const slot = new Slot((wasm) => {
    const upload = new wasm.Upload(bytes.length, false);
    upload.append(bytes);
    const made = wasm.Tensor.from_bytes(upload, source.stored, Uint32Array.from(known.shape), known.dtype);
    return isConverted && made.dtype() !== known.dtype ? made.converted(known.dtype) : made;
  });
  return new Tensor(slot, known);
}

/** A typed array is a vector by default, and nested arrays end in pairs. */
function fromParts(data: TensorData, shape: readonly number[] | undefined, dtype: DType): Tensor {
  const parts = tensor(data, shape && [...wholes("shape", shape, 0), 2], dtype);
  return (!shape && ArrayBuffer.isView(data) ? parts.reshape([-1, 2]) : parts).viewAsComplex();
}

/** A tensor whose every element is `value`. */
export function full<D extends DType = "f32">(
  value: number | bigint | boolean,
  shape: readonly (number | Size)[],
  dtype?: D,
  ...extra: []
): Tensor<D> {
  noMore("full", extra);
  const wanted = knownDType(dtype ?? ("f32" as D));
  return scope(() => {
    const element = tensor(value, [], PARTS[wanted] ?? wanted);
    return (PARTS[wanted] ? element.cast(wanted) : (element as Tensor<D>)).broadcastTo(shape);
  });
}

/** A tensor of zeros. */
export function zeros<D extends DType = "f32">(
  shape: readonly (number | Size)[],
  dtype?: D,
  ...extra: []
): Tensor<NoInfer<D>> {
  noMore("zeros", extra);
  return full(0, shape, dtype);
}

/** A tensor of ones. */
export function ones<D extends DType = "f32">(
  shape: readonly (number | Size)[],
  dtype?: D,
  ...extra: []
): Tensor<NoInfer<D>> {
  noMore("ones", extra);
  return full(1, shape, dtype);
}

/** The whole numbers from `start` up to `stop`, and without it, as in NumPy. With one number or size, those from 0 up to it. */
export function arange(start: number | Size, stop?: number, step = 1, ...extra: []): Tensor<"i64"> {
  noMore("arange", extra);
  const upTo = (length: number | Size): Tensor<"i64"> => {
    expectOp();
    const make = sizeMaker("the length", length);
    return new Tensor(new Slot((wasm) => wasm.arange(make(wasm))));
  };
  if (start instanceof Size && stop === undefined && step === 1) return upTo(start);
  const first = stop === undefined ? 0 : whole("start", start);
  const end = whole("stop", stop === undefined ? start : stop);
  if (whole("step", step) === 0) throw invalid("step is 0", "give a step that leads from start to stop");
  const length = whole("the length", Math.max(0, Math.ceil((end - first) / step)), 0);
  if (first === 0 && step === 1) return upTo(length);
  return scope(() => upTo(length).mul(step).add(first) as Tensor<"i64">);
}

interface TensorContents {
  view: ArrayBufferView & { length: number };
  stored: DType;
  /** The dtype and shape, where the caller gives none. */
  dtype: DType;
  shape: number[];
}

function fromView(view: TensorContents["view"]): TensorContents {
  const stored = dtypeOf(view);
  if (!stored) throw invalid(`a tensor cannot be made of ${shown(view)}`, "give a typed array, such as a Float32Array");
  return { view, stored, dtype: stored, shape: [view.length] };
}

function fromNested(data: unknown, wanted: DType | undefined): TensorContents {
  const shape: number[] = [];
  let values = [data];
  while (Array.isArray(values[0])) {
    const { length } = values[0];
    if (values.some((row) => !Array.isArray(row) || row.length !== length) || shape.length === MAX_RANK) {
      throw invalid(
        `the arrays at depth ${shape.length} are not all of length ${length}, or lie too deep`,
        `give a regular nest of at most ${MAX_RANK} levels`,
      );
    }
    shape.push(length);
    values = values.flatMap((row) => Array.from(row as unknown[]));
  }
  const kind = values.length ? typeof values[0] : "number";
  const odd = values.findIndex((value) => typeof value !== kind || !["number", "bigint", "boolean"].includes(kind));
  if (odd >= 0) {
    const help = "give a typed array, or only numbers, only bigints or only booleans";
    throw invalid(
      `a tensor cannot be made of ${shown(values[odd])}${shape.length ? `, at position ${odd}` : ""}`,
      help,
    );
  }
  if (kind === "boolean") return { view: Uint8Array.from(values, Number), stored: "bool", dtype: "bool", shape };
  if (kind === "bigint") return fromBigInts(values as bigint[], wanted === "u64" ? "u64" : "i64", shape);
  const narrow = (wanted ?? "f32") === "f32";
  const view = narrow ? new Float32Array(values as number[]) : new Float64Array(values as number[]);
  return { view, stored: narrow ? "f32" : "f64", dtype: "f32", shape };
}

function fromBigInts(values: bigint[], dtype: "i64" | "u64", shape: number[]): TensorContents {
  const view = dtype === "i64" ? new BigInt64Array(values) : new BigUint64Array(values);
  const wrapped = values.find((value, at) => value !== view[at]);
  if (wrapped !== undefined) throw invalid(`${wrapped} is not a value of ${dtype}`, "give a dtype that holds it");
  return { view, stored: dtype, dtype, shape };
}
