// Linear algebra. Generated from core/runtime/src/tensor; do not edit.
/* eslint-disable @typescript-eslint/no-unused-vars */

import { apply, applyList, applyNamed } from "./apply.js";
import * as pass from "./arguments.js";
import { noMore, settings } from "./checks.js";
import type { Chosen, Complex, DType, Floating, Promoted, Quotient, Real, Widened } from "./dtypes.js";
import type * as Options from "./options.js";
import type { Size } from "./size.js";
import type { Operand, Tensor } from "./tensor.js";

/** The triangular factor of each positive definite matrix. */
export function cholesky<D extends DType>(x: Tensor<D>, options: Options.CholeskyOptions = {}, ...extra: []): Tensor<Floating<D>> {
  noMore("cholesky", extra);
  const { upper = false } = settings("cholesky", options, ["upper"]);
  return apply("linalg.cholesky", "cholesky", [pass.tensor("cholesky", x), pass.flag("upper", upper)]);
}

/** The cross products of the vectors of 3 along `axis`. */
export function cross<D extends DType, Other extends Tensor>(x: Tensor<D>, other: Other, axis: number = -1, ...extra: []): Tensor<Promoted<D, Other>> {
  noMore("cross", extra);
  return apply("linalg.cross", "cross", [pass.tensor("cross", x), pass.tensor("cross", other), pass.integer("axis", axis)]);
}

/** The determinant of each matrix. */
export function det<D extends DType>(x: Tensor<D>, ...extra: []): Tensor<Floating<D>> {
  noMore("det", extra);
  return apply("linalg.det", "det", [pass.tensor("det", x)]);
}

/** One diagonal of each matrix, `offset` above the main one. */
export function diagonal<D extends DType>(x: Tensor<D>, offset: number = 0, ...extra: []): Tensor<D> {
  noMore("diagonal", extra);
  return apply("linalg.diagonal", "diagonal", [pass.tensor("diagonal", x), pass.integer("offset", offset)]);
}

/** The complex eigenvalues of each matrix, in no order, and their vectors as columns. */
export function eig<D extends DType>(x: Tensor<D>, ...extra: []): { eigenvalues: Tensor<Complex<D>>; eigenvectors: Tensor<Complex<D>> } {
  noMore("eig", extra);
  return applyNamed("linalg.eig", "eig", [pass.tensor("eig", x)], ["eigenvalues", "eigenvectors"]);
}

/** The eigenvalues of each Hermitian matrix in rising order, and their vectors as columns. */
export function eigh<D extends DType>(x: Tensor<D>, ...extra: []): { eigenvalues: Tensor<Real<Floating<D>>>; eigenvectors: Tensor<Floating<D>> } {
  noMore("eigh", extra);
  return applyNamed("linalg.eigh", "eigh", [pass.tensor("eigh", x)], ["eigenvalues", "eigenvectors"]);
}

/** The complex eigenvalues of each matrix, in no order. */
export function eigvals<D extends DType>(x: Tensor<D>, ...extra: []): Tensor<Complex<D>> {
  noMore("eigvals", extra);
  return apply("linalg.eigvals", "eigvals", [pass.tensor("eigvals", x)]);
}

/** The eigenvalues of each Hermitian matrix, in rising order. */
export function eigvalsh<D extends DType>(x: Tensor<D>, ...extra: []): Tensor<Real<Floating<D>>> {
  noMore("eigvalsh", extra);
  return apply("linalg.eigvalsh", "eigvalsh", [pass.tensor("eigvalsh", x)]);
}

/** The inverse of each matrix. */
export function inv<D extends DType>(x: Tensor<D>, ...extra: []): Tensor<Floating<D>> {
  noMore("inv", extra);
  return apply("linalg.inv", "inv", [pass.tensor("inv", x)]);
}

/** A norm of each matrix. */
export function matrixNorm<D extends DType>(x: Tensor<D>, options: Options.MatrixNormOptions = {}, ...extra: []): Tensor<Real<Floating<D>>> {
  noMore("matrixNorm", extra);
  const { keepDims = false, ord = "fro" } = settings("matrixNorm", options, ["keepDims", "ord"]);
  return apply("linalg.matrix_norm", "matrixNorm", [pass.tensor("matrixNorm", x), pass.flag("keepDims", keepDims), pass.realOrText("ord", ord)]);
}

/** The product of `n` copies of each matrix; if that is negative, of its inverse. */
export function matrixPower<D extends DType>(x: Tensor<D>, n: number, ...extra: []): Tensor<D | Floating<D>> {
  noMore("matrixPower", extra);
  return apply("linalg.matrix_power", "matrixPower", [pass.tensor("matrixPower", x), pass.integer("n", n)]);
}

/** How many singular values of each matrix count. */
export function matrixRank<D extends DType>(x: Tensor<D>, options: Options.RankOptions = {}, ...extra: []): Tensor<"i64"> {
  noMore("matrixRank", extra);
  const { rtol } = settings("matrixRank", options, ["rtol"]);
  return apply("linalg.matrix_rank", "matrixRank", [pass.tensor("matrixRank", x), rtol === undefined ? pass.absent : pass.operand("matrixRank", rtol)]);
}

/** The products of each element of one vector with each of the other. */
export function outer<D extends DType, Other extends Tensor>(x: Tensor<D>, other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
  noMore("outer", extra);
  return apply("linalg.outer", "outer", [pass.tensor("outer", x), pass.tensor("outer", other)]);
}

/** The pseudo-inverse of each matrix. */
export function pinv<D extends DType>(x: Tensor<D>, options: Options.RankOptions = {}, ...extra: []): Tensor<Floating<D>> {
  noMore("pinv", extra);
  const { rtol } = settings("pinv", options, ["rtol"]);
  return apply("linalg.pinv", "pinv", [pass.tensor("pinv", x), rtol === undefined ? pass.absent : pass.operand("pinv", rtol)]);
}

/** For each matrix, `Q` with orthonormal columns and an upper triangular `R`. */
export function qr<D extends DType>(x: Tensor<D>, mode: "reduced" | "complete" = "reduced", ...extra: []): { q: Tensor<Floating<D>>; r: Tensor<Floating<D>> } {
  noMore("qr", extra);
  return applyNamed("linalg.qr", "qr", [pass.tensor("qr", x), pass.text("mode", mode)], ["q", "r"]);
}

/** The sign of each determinant, and the logarithm of its magnitude. */
export function slogdet<D extends DType>(x: Tensor<D>, ...extra: []): { sign: Tensor<Floating<D>>; logabsdet: Tensor<Real<Floating<D>>> } {
  noMore("slogdet", extra);
  return applyNamed("linalg.slogdet", "slogdet", [pass.tensor("slogdet", x)], ["sign", "logabsdet"]);
}

/** What the matrices take to `rightSide`, which is one vector or holds matrices. */
export function solve<D extends DType, Other extends Tensor>(x: Tensor<D>, rightSide: Other, ...extra: []): Tensor<Quotient<D, Other>> {
  noMore("solve", extra);
  return apply("linalg.solve", "solve", [pass.tensor("solve", x), pass.tensor("solve", rightSide)]);
}

/** The singular value decomposition of each matrix, with the values in falling order. */
export function svd<D extends DType>(x: Tensor<D>, options: Options.SvdOptions = {}, ...extra: []): { u: Tensor<Floating<D>>; s: Tensor<Real<Floating<D>>>; vh: Tensor<Floating<D>> } {
  noMore("svd", extra);
  const { fullMatrices = true } = settings("svd", options, ["fullMatrices"]);
  return applyNamed("linalg.svd", "svd", [pass.tensor("svd", x), pass.flag("fullMatrices", fullMatrices)], ["u", "s", "vh"]);
}

/** The singular values of each matrix, in falling order. */
export function svdvals<D extends DType>(x: Tensor<D>, ...extra: []): Tensor<Real<Floating<D>>> {
  noMore("svdvals", extra);
  return apply("linalg.svdvals", "svdvals", [pass.tensor("svdvals", x)]);
}

/** The sum of one diagonal of each matrix, `offset` above the main one. */
export function trace<D extends DType, T extends DType = Widened<D>>(x: Tensor<D>, offset: number = 0, options: Options.TraceOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("trace", extra);
  const { dtype } = settings("trace", options, ["dtype"]);
  return apply("linalg.trace", "trace", [pass.tensor("trace", x), pass.integer("offset", offset), dtype === undefined ? pass.absent : pass.dtype(dtype)]);
}

/** A norm over `axis`, or several, or all. */
export function vectorNorm<D extends DType>(x: Tensor<D>, axis?: number | readonly number[], options: Options.VectorNormOptions = {}, ...extra: []): Tensor<Real<Floating<D>>> {
  noMore("vectorNorm", extra);
  const { keepDims = false, ord = 2.0 } = settings("vectorNorm", options, ["keepDims", "ord"]);
  return apply("linalg.vector_norm", "vectorNorm", [pass.tensor("vectorNorm", x), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.flag("keepDims", keepDims), pass.real("ord", ord)]);
}
