// Fourier transforms. Generated from core/runtime/src/tensor; do not edit.
/* eslint-disable @typescript-eslint/no-unused-vars */

import { apply, applyList, applyNamed } from "./apply.js";
import * as pass from "./arguments.js";
import { noMore, settings } from "./checks.js";
import type { Chosen, Complex, DType, Floating, Promoted, Quotient, Real, Widened } from "./dtypes.js";
import type * as Options from "./options.js";
import type { Size } from "./size.js";
import type { Operand, Tensor } from "./tensor.js";

/** The discrete Fourier transform along `axis`, which is first cut or padded to `n` samples. */
export function fft<D extends DType>(x: Tensor<D>, n?: number, axis: number = -1, options: Options.FftOptions = {}, ...extra: []): Tensor<Complex<D>> {
  noMore("fft", extra);
  const { norm = "backward" } = settings("fft", options, ["norm"]);
  return apply("fft.fft", "fft", [pass.tensor("fft", x), n === undefined ? pass.absent : pass.count("n", n), pass.integer("axis", axis), pass.text("norm", norm)]);
}

/** The inverse of `fft`. */
export function ifft<D extends DType>(x: Tensor<D>, n?: number, axis: number = -1, options: Options.FftOptions = {}, ...extra: []): Tensor<Complex<D>> {
  noMore("ifft", extra);
  const { norm = "backward" } = settings("ifft", options, ["norm"]);
  return apply("fft.ifft", "ifft", [pass.tensor("ifft", x), n === undefined ? pass.absent : pass.count("n", n), pass.integer("axis", axis), pass.text("norm", norm)]);
}

/** The transform of a real signal, without the bins that are mirror images. */
export function rfft<D extends DType>(x: Tensor<D>, n?: number, axis: number = -1, options: Options.FftOptions = {}, ...extra: []): Tensor<Complex<D>> {
  noMore("rfft", extra);
  const { norm = "backward" } = settings("rfft", options, ["norm"]);
  return apply("fft.rfft", "rfft", [pass.tensor("rfft", x), n === undefined ? pass.absent : pass.count("n", n), pass.integer("axis", axis), pass.text("norm", norm)]);
}

/** The inverse of `rfft`, with `n` samples. */
export function irfft<D extends DType>(x: Tensor<D>, n?: number, axis: number = -1, options: Options.FftOptions = {}, ...extra: []): Tensor<Real<Complex<D>>> {
  noMore("irfft", extra);
  const { norm = "backward" } = settings("irfft", options, ["norm"]);
  return apply("fft.irfft", "irfft", [pass.tensor("irfft", x), n === undefined ? pass.absent : pass.count("n", n), pass.integer("axis", axis), pass.text("norm", norm)]);
}

/** The real spectrum of `n` bins, from the first half of a signal with Hermitian symmetry. */
export function hfft<D extends DType>(x: Tensor<D>, n?: number, axis: number = -1, options: Options.FftOptions = {}, ...extra: []): Tensor<Real<Complex<D>>> {
  noMore("hfft", extra);
  const { norm = "backward" } = settings("hfft", options, ["norm"]);
  return apply("fft.hfft", "hfft", [pass.tensor("hfft", x), n === undefined ? pass.absent : pass.count("n", n), pass.integer("axis", axis), pass.text("norm", norm)]);
}

/** The inverse of `hfft`. */
export function ihfft<D extends DType>(x: Tensor<D>, n?: number, axis: number = -1, options: Options.FftOptions = {}, ...extra: []): Tensor<Complex<D>> {
  noMore("ihfft", extra);
  const { norm = "backward" } = settings("ihfft", options, ["norm"]);
  return apply("fft.ihfft", "ihfft", [pass.tensor("ihfft", x), n === undefined ? pass.absent : pass.count("n", n), pass.integer("axis", axis), pass.text("norm", norm)]);
}

/** `fft` over several `axes`, or all, with the sizes `s`. */
export function fftn<D extends DType>(x: Tensor<D>, s?: number | readonly number[], axes?: number | readonly number[], options: Options.FftOptions = {}, ...extra: []): Tensor<Complex<D>> {
  noMore("fftn", extra);
  const { norm = "backward" } = settings("fftn", options, ["norm"]);
  return apply("fft.fftn", "fftn", [pass.tensor("fftn", x), s === undefined ? pass.absent : pass.oneOrSeveral("s", s), axes === undefined ? pass.absent : pass.oneOrSeveral("axes", axes), pass.text("norm", norm)]);
}

/** The inverse of `fftn`. */
export function ifftn<D extends DType>(x: Tensor<D>, s?: number | readonly number[], axes?: number | readonly number[], options: Options.FftOptions = {}, ...extra: []): Tensor<Complex<D>> {
  noMore("ifftn", extra);
  const { norm = "backward" } = settings("ifftn", options, ["norm"]);
  return apply("fft.ifftn", "ifftn", [pass.tensor("ifftn", x), s === undefined ? pass.absent : pass.oneOrSeveral("s", s), axes === undefined ? pass.absent : pass.oneOrSeveral("axes", axes), pass.text("norm", norm)]);
}

/** `fftn` of a real signal, without the mirror images along the last of `axes`. */
export function rfftn<D extends DType>(x: Tensor<D>, s?: number | readonly number[], axes?: number | readonly number[], options: Options.FftOptions = {}, ...extra: []): Tensor<Complex<D>> {
  noMore("rfftn", extra);
  const { norm = "backward" } = settings("rfftn", options, ["norm"]);
  return apply("fft.rfftn", "rfftn", [pass.tensor("rfftn", x), s === undefined ? pass.absent : pass.oneOrSeveral("s", s), axes === undefined ? pass.absent : pass.oneOrSeveral("axes", axes), pass.text("norm", norm)]);
}

/** The inverse of `rfftn`, with the sizes `s`. */
export function irfftn<D extends DType>(x: Tensor<D>, s?: number | readonly number[], axes?: number | readonly number[], options: Options.FftOptions = {}, ...extra: []): Tensor<Real<Complex<D>>> {
  noMore("irfftn", extra);
  const { norm = "backward" } = settings("irfftn", options, ["norm"]);
  return apply("fft.irfftn", "irfftn", [pass.tensor("irfftn", x), s === undefined ? pass.absent : pass.oneOrSeveral("s", s), axes === undefined ? pass.absent : pass.oneOrSeveral("axes", axes), pass.text("norm", norm)]);
}

/** The frequency of each bin of `fft`, for `n` samples that lie `d` apart. */
export function fftfreq<T extends DType = "f32">(n: number, d: number = 1.0, options: Options.FloatOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("fftfreq", extra);
  const { dtype = "f32" } = settings("fftfreq", options, ["dtype"]);
  return apply("fft.fftfreq", "fftfreq", [pass.count("n", n), pass.real("d", d), pass.dtype(dtype)]);
}

/** The frequency of each bin of `rfft`, for `n` samples that lie `d` apart. */
export function rfftfreq<T extends DType = "f32">(n: number, d: number = 1.0, options: Options.FloatOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
  noMore("rfftfreq", extra);
  const { dtype = "f32" } = settings("rfftfreq", options, ["dtype"]);
  return apply("fft.rfftfreq", "rfftfreq", [pass.count("n", n), pass.real("d", d), pass.dtype(dtype)]);
}

/** Moves the bin of frequency zero to the middle of `axes`, or of all. */
export function fftshift<D extends DType>(x: Tensor<D>, axes?: number | readonly number[], ...extra: []): Tensor<D> {
  noMore("fftshift", extra);
  return apply("fft.fftshift", "fftshift", [pass.tensor("fftshift", x), axes === undefined ? pass.absent : pass.oneOrSeveral("axes", axes)]);
}

/** The inverse of `fftshift`. */
export function ifftshift<D extends DType>(x: Tensor<D>, axes?: number | readonly number[], ...extra: []): Tensor<D> {
  noMore("ifftshift", extra);
  return apply("fft.ifftshift", "ifftshift", [pass.tensor("ifftshift", x), axes === undefined ? pass.absent : pass.oneOrSeveral("axes", axes)]);
}
