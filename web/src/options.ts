// The options of ops. Generated from core/runtime/src/tensor; do not edit.

import type { DType } from "./dtypes.js";
import type { Operand } from "./tensor.js";

/** The options of an op. */
export interface CholeskyOptions {
  /** Whether to give the upper factor, from the upper triangle. The default is false. */
  upper?: boolean;
}

/** The options of an op. */
export interface ConvOptions {
  /** The step between windows. The default is 1. */
  stride?: number | readonly number[];
  /** The zeros added at both ends, or a pair for each axis, or "same". The default is 0. */
  padding?: number | readonly (number | readonly number[])[] | "same" | "valid";
  /** The step between a filter's taps. The default is 1. */
  dilation?: number | readonly number[];
  /** The number of groups into which the channels are split. The default is 1. */
  groups?: number;
}

/** The options of an op. */
export interface ConvTransposeOptions {
  /** How far apart the pixels are spread. The default is 1. */
  stride?: number | readonly number[];
  /**
   * What is cut from both ends, or a pair for each axis, or "same" for each size times its stride. The default
   * is 0.
   */
  padding?: number | readonly (number | readonly number[])[] | "same" | "valid";
  /** What is added to the end of each axis. The default is 0. */
  outputPadding?: number | readonly number[];
  /** The step between a filter's taps. The default is 1. */
  dilation?: number | readonly number[];
  /** The number of groups into which the channels are split. The default is 1. */
  groups?: number;
}

/** The options of an op. */
export interface DiffOptions {
  /** Joined before the tensor first. */
  prepend?: Operand;
  /** Joined after the tensor first. */
  append?: Operand;
}

/** The options of an op. */
export interface EyeOptions<T extends DType = DType> {
  /** The diagonal, which counts upward from the main one. The default is 0. */
  k?: number;
  /** The dtype of the result. The default is "f32". */
  dtype?: T;
}

/** The options of an op. */
export interface FftOptions {
  /** Which direction is divided by the number of samples. The default is "backward". */
  norm?: "backward" | "ortho" | "forward";
}

/** The options of an op. */
export interface FloatOptions<T extends DType = DType> {
  /** The dtype of the result. The default is "f32". */
  dtype?: T;
}

/** The options of an op. */
export interface GridOptions {
  /**
   * With "xy", the first two axes are swapped, so that the first vector runs along the rows. The default is
   * "xy".
   */
  indexing?: "xy" | "ij";
}

/** The options of an op. */
export interface GruOptions {
  /** The hidden state before the first step, `[batch, units]`; zeros by default. */
  initialHidden?: Operand;
  /** `[batch, time]`. A step where it is false keeps the states, and gives the hidden one. */
  mask?: Operand;
  /** Whether the last step is taken first. The outputs stay in the order of the input. The default is false. */
  reverse?: boolean;
  /** That of the candidate. The default is "tanh". */
  activation?: "tanh" | "sigmoid" | "hard_sigmoid" | "relu" | "linear";
  /** That of the gates. The default is "sigmoid". */
  recurrentActivation?: "tanh" | "sigmoid" | "hard_sigmoid" | "relu" | "linear";
  /** Whether the reset gate is applied after the matmul. The default is true. */
  resetAfter?: boolean;
}

/** The options of an op. */
export interface LinspaceOptions<T extends DType = DType> {
  /** Whether `stop` is the last of them, or is left out. The default is true. */
  endpoint?: boolean;
  /** The dtype of the result. The default is "f32". */
  dtype?: T;
}

/** The options of an op. */
export interface LstmOptions {
  /** The hidden state before the first step, `[batch, units]`; zeros by default. */
  initialHidden?: Operand;
  /** The cell state before the first step; zeros by default. */
  initialCell?: Operand;
  /** `[batch, time]`. A step where it is false keeps the states, and gives the hidden one. */
  mask?: Operand;
  /** Whether the last step is taken first. The outputs stay in the order of the input. The default is false. */
  reverse?: boolean;
  /** That of the candidate and of the cell state. The default is "tanh". */
  activation?: "tanh" | "sigmoid" | "hard_sigmoid" | "relu" | "linear";
  /** That of the gates. The default is "sigmoid". */
  recurrentActivation?: "tanh" | "sigmoid" | "hard_sigmoid" | "relu" | "linear";
}

/** The options of an op. */
export interface MatrixNormOptions {
  /** Whether the axes that are reduced stay, with size 1. The default is false. */
  keepDims?: boolean;
  /**
   * Frobenius, nuclear, or the one that the vector norm 1, 2 or infinity induces; their negatives take the
   * least. The default is "fro".
   */
  ord?: number | "fro" | "nuc";
}

/** The options of an op. */
export interface MembershipOptions {
  /** True where it is none of them instead. The default is false. */
  invert?: boolean;
}

/** The options of an op. */
export interface PadOptions {
  /** What a constant border holds. The default is 0. */
  constantValues?: Operand;
}

/** The options of an op. */
export interface PoolOptions {
  /** The step between windows; their size by default. */
  stride?: number | readonly number[];
  /** How far windows reach past the ends, or "same". The default is 0. */
  padding?: number | readonly (number | readonly number[])[] | "same" | "valid";
}

/** The options of an op. */
export interface RankOptions {
  /** The share of the greatest singular value up to which one counts as zero. */
  rtol?: Operand;
}

/** The options of an op. */
export interface ReduceOptions {
  /** Whether the axes that are reduced stay, with size 1. The default is false. */
  keepDims?: boolean;
}

/** The options of an op. */
export interface ResizeOptions {
  /** How a value between pixels is found. The default is "linear". */
  method?: "nearest" | "linear" | "cubic";
  /** Whether an axis that shrinks takes all of its pixels into account. The default is false. */
  antialias?: boolean;
}

/** The options of an op. */
export interface RnnOptions {
  /** The hidden state before the first step, `[batch, units]`; zeros by default. */
  initialHidden?: Operand;
  /** `[batch, time]`. A step where it is false keeps the states, and gives the hidden one. */
  mask?: Operand;
  /** Whether the last step is taken first. The outputs stay in the order of the input. The default is false. */
  reverse?: boolean;
  /** What is applied to the sum. The default is "tanh". */
  activation?: "tanh" | "sigmoid" | "hard_sigmoid" | "relu" | "linear";
}

/** The options of an op. */
export interface RoundOptions {
  /** The digits after the point that are kept. The default is 0. */
  decimals?: number;
}

/** The options of an op. */
export interface RunningOptions<T extends DType = DType> {
  /** The dtype of the result. */
  dtype?: T;
  /** Whether the result starts with the total of no elements. The default is false. */
  includeInitial?: boolean;
}

/** The options of an op. */
export interface ScatterOptions {
  /** How an element is joined with what lands on it. The default is "replace". */
  reduce?: "replace" | "sum" | "prod" | "min" | "max";
}

/** The options of an op. */
export interface SearchOptions {
  /** On which side of equal elements. The default is "left". */
  side?: "left" | "right";
  /** The positions that sort the vector, if it is not sorted. */
  sorter?: Operand;
}

/** The options of an op. */
export interface SortOptions {
  /** Whether the greatest comes first. The default is false. */
  descending?: boolean;
  /** Equal elements keep their order, whatever this says. The default is true. */
  stable?: boolean;
}

/** The options of an op. */
export interface SumOptions<T extends DType = DType> {
  /** The dtype of the result. */
  dtype?: T;
  /** Whether the axes that are reduced stay, with size 1. The default is false. */
  keepDims?: boolean;
}

/** The options of an op. */
export interface SvdOptions {
  /** Whether `U` and `Vh` are square. The default is true. */
  fullMatrices?: boolean;
}

/** The options of an op. */
export interface TraceOptions<T extends DType = DType> {
  /** The dtype of the result. */
  dtype?: T;
}

/** The options of an op. */
export interface UniformOptions<T extends DType = DType> {
  /** The dtype of the result. The default is "f32". */
  dtype?: T;
  /** The least value. The default is 0.0. */
  low?: Operand;
  /** The bound that is left out. The default is 1.0. */
  high?: Operand;
}

/** The options of an op. */
export interface VarianceOptions {
  /** What is taken from the number of elements to give the divisor; 1 for a sample. The default is 0.0. */
  correction?: number;
  /** Whether the axes that are reduced stay, with size 1. The default is false. */
  keepDims?: boolean;
}

/** The options of an op. */
export interface VectorNormOptions {
  /** Whether the axes that are reduced stay, with size 1. The default is false. */
  keepDims?: boolean;
  /** The order. 0 counts what is not zero, and the infinities take extremes. The default is 2.0. */
  ord?: number;
}
