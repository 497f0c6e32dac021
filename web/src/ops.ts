// The ops of a tensor. Generated from core/runtime/src/tensor; do not edit.
/* eslint-disable @typescript-eslint/no-unused-vars */

import { apply, applyList, applyNamed } from "./apply.js";
import * as pass from "./arguments.js";
import { noMore, settings } from "./checks.js";
import type { Chosen, Complex, DType, Floating, Promoted, Quotient, Real, Widened } from "./dtypes.js";
import type * as Options from "./options.js";
import type { Size } from "./size.js";
import type { Operand, Tensor } from "./tensor.js";

/** The ops of a `Tensor`. */
export abstract class TensorOps<D extends DType> {
  /** The negative. */
  neg(...extra: []): Tensor<D> {
    noMore("neg", extra);
    return apply("neg", "neg", [pass.tensor("neg", this)]);
  }

  /** The same values. */
  positive(...extra: []): Tensor<D> {
    noMore("positive", extra);
    return apply("positive", "positive", [pass.tensor("positive", this)]);
  }

  /** The absolute value, which for a complex number is real. */
  abs(...extra: []): Tensor<Real<D>> {
    noMore("abs", extra);
    return apply("abs", "abs", [pass.tensor("abs", this)]);
  }

  /** -1, 0 or 1. For a complex number, that over its absolute value. */
  sign(...extra: []): Tensor<D> {
    noMore("sign", extra);
    return apply("sign", "sign", [pass.tensor("sign", this)]);
  }

  /** True where an element is negative, or minus zero. */
  signbit(...extra: []): Tensor<"bool"> {
    noMore("signbit", extra);
    return apply("signbit", "signbit", [pass.tensor("signbit", this)]);
  }

  /** The next whole number down. */
  floor(...extra: []): Tensor<D> {
    noMore("floor", extra);
    return apply("floor", "floor", [pass.tensor("floor", this)]);
  }

  /** The next whole number up. */
  ceil(...extra: []): Tensor<D> {
    noMore("ceil", extra);
    return apply("ceil", "ceil", [pass.tensor("ceil", this)]);
  }

  /** The next whole number toward zero. */
  trunc(...extra: []): Tensor<D> {
    noMore("trunc", extra);
    return apply("trunc", "trunc", [pass.tensor("trunc", this)]);
  }

  /** The nearest number with that many `decimals`; halves go to the even one. */
  round(options: Options.RoundOptions = {}, ...extra: []): Tensor<D> {
    noMore("round", extra);
    const { decimals = 0 } = settings("round", options, ["decimals"]);
    return apply("round", "round", [pass.tensor("round", this), pass.integer("decimals", decimals)]);
  }

  /** Each element times itself. */
  square(...extra: []): Tensor<D> {
    noMore("square", extra);
    return apply("square", "square", [pass.tensor("square", this)]);
  }

  /** One over each element. */
  reciprocal(...extra: []): Tensor<Floating<D>> {
    noMore("reciprocal", extra);
    return apply("reciprocal", "reciprocal", [pass.tensor("reciprocal", this)]);
  }

  /** The square root. */
  sqrt(...extra: []): Tensor<Floating<D>> {
    noMore("sqrt", extra);
    return apply("sqrt", "sqrt", [pass.tensor("sqrt", this)]);
  }

  /** e to the power of each element. */
  exp(...extra: []): Tensor<Floating<D>> {
    noMore("exp", extra);
    return apply("exp", "exp", [pass.tensor("exp", this)]);
  }

  /** `exp(x) - 1`, which keeps its digits near zero. */
  expm1(...extra: []): Tensor<Floating<D>> {
    noMore("expm1", extra);
    return apply("expm1", "expm1", [pass.tensor("expm1", this)]);
  }

  /** The natural logarithm. */
  log(...extra: []): Tensor<Floating<D>> {
    noMore("log", extra);
    return apply("log", "log", [pass.tensor("log", this)]);
  }

  /** `log(1 + x)`, which keeps its digits near zero. */
  log1p(...extra: []): Tensor<Floating<D>> {
    noMore("log1p", extra);
    return apply("log1p", "log1p", [pass.tensor("log1p", this)]);
  }

  /** The logarithm in base 2. */
  log2(...extra: []): Tensor<Floating<D>> {
    noMore("log2", extra);
    return apply("log2", "log2", [pass.tensor("log2", this)]);
  }

  /** The logarithm in base 10. */
  log10(...extra: []): Tensor<Floating<D>> {
    noMore("log10", extra);
    return apply("log10", "log10", [pass.tensor("log10", this)]);
  }

  /** The sine. */
  sin(...extra: []): Tensor<Floating<D>> {
    noMore("sin", extra);
    return apply("sin", "sin", [pass.tensor("sin", this)]);
  }

  /** The cosine. */
  cos(...extra: []): Tensor<Floating<D>> {
    noMore("cos", extra);
    return apply("cos", "cos", [pass.tensor("cos", this)]);
  }

  /** The tangent. */
  tan(...extra: []): Tensor<Floating<D>> {
    noMore("tan", extra);
    return apply("tan", "tan", [pass.tensor("tan", this)]);
  }

  /** The inverse sine. */
  asin(...extra: []): Tensor<Floating<D>> {
    noMore("asin", extra);
    return apply("asin", "asin", [pass.tensor("asin", this)]);
  }

  /** The inverse cosine. */
  acos(...extra: []): Tensor<Floating<D>> {
    noMore("acos", extra);
    return apply("acos", "acos", [pass.tensor("acos", this)]);
  }

  /** The inverse tangent. */
  atan(...extra: []): Tensor<Floating<D>> {
    noMore("atan", extra);
    return apply("atan", "atan", [pass.tensor("atan", this)]);
  }

  /** The hyperbolic sine. */
  sinh(...extra: []): Tensor<Floating<D>> {
    noMore("sinh", extra);
    return apply("sinh", "sinh", [pass.tensor("sinh", this)]);
  }

  /** The hyperbolic cosine. */
  cosh(...extra: []): Tensor<Floating<D>> {
    noMore("cosh", extra);
    return apply("cosh", "cosh", [pass.tensor("cosh", this)]);
  }

  /** The hyperbolic tangent. */
  tanh(...extra: []): Tensor<Floating<D>> {
    noMore("tanh", extra);
    return apply("tanh", "tanh", [pass.tensor("tanh", this)]);
  }

  /** The inverse hyperbolic sine. */
  asinh(...extra: []): Tensor<Floating<D>> {
    noMore("asinh", extra);
    return apply("asinh", "asinh", [pass.tensor("asinh", this)]);
  }

  /** The inverse hyperbolic cosine. */
  acosh(...extra: []): Tensor<Floating<D>> {
    noMore("acosh", extra);
    return apply("acosh", "acosh", [pass.tensor("acosh", this)]);
  }

  /** The inverse hyperbolic tangent. */
  atanh(...extra: []): Tensor<Floating<D>> {
    noMore("atanh", extra);
    return apply("atanh", "atanh", [pass.tensor("atanh", this)]);
  }

  /** The error function. */
  erf(...extra: []): Tensor<Floating<D>> {
    noMore("erf", extra);
    return apply("erf", "erf", [pass.tensor("erf", this)]);
  }

  /** `1 / (1 + exp(-x))`. */
  sigmoid(...extra: []): Tensor<Floating<D>> {
    noMore("sigmoid", extra);
    return apply("sigmoid", "sigmoid", [pass.tensor("sigmoid", this)]);
  }

  /** GELU in its exact form, with `erf`. */
  gelu(...extra: []): Tensor<Floating<D>> {
    noMore("gelu", extra);
    return apply("gelu", "gelu", [pass.tensor("gelu", this)]);
  }

  /** `max(x, 0)`. */
  relu(...extra: []): Tensor<D> {
    noMore("relu", extra);
    return apply("relu", "relu", [pass.tensor("relu", this)]);
  }

  /** True where an element is NaN. */
  isNaN(...extra: []): Tensor<"bool"> {
    noMore("isNaN", extra);
    return apply("is_nan", "isNaN", [pass.tensor("isNaN", this)]);
  }

  /** True where an element is infinite. */
  isInf(...extra: []): Tensor<"bool"> {
    noMore("isInf", extra);
    return apply("is_inf", "isInf", [pass.tensor("isInf", this)]);
  }

  /** True where an element is neither infinite nor NaN. */
  isFinite(...extra: []): Tensor<"bool"> {
    noMore("isFinite", extra);
    return apply("is_finite", "isFinite", [pass.tensor("isFinite", this)]);
  }

  /** The same values, which `grad` takes for constants. */
  stopGradient(...extra: []): Tensor<D> {
    noMore("stopGradient", extra);
    return apply("stop_gradient", "stopGradient", [pass.tensor("stopGradient", this)]);
  }

  /** The complex conjugate. */
  conj(...extra: []): Tensor<D> {
    noMore("conj", extra);
    return apply("conj", "conj", [pass.tensor("conj", this)]);
  }

  /** The angle from the positive real axis, from -pi to pi. */
  angle(...extra: []): Tensor<Real<Floating<D>>> {
    noMore("angle", extra);
    return apply("angle", "angle", [pass.tensor("angle", this)]);
  }

  /** A complex tensor as real numbers, with a last axis for its two parts. */
  viewAsReal(...extra: []): Tensor<Real<D>> {
    noMore("viewAsReal", extra);
    return apply("view_as_real", "viewAsReal", [pass.tensor("viewAsReal", this)]);
  }

  /** Complex numbers from a last axis that holds their two parts. */
  viewAsComplex(...extra: []): Tensor<Complex<D>> {
    noMore("viewAsComplex", extra);
    return apply("view_as_complex", "viewAsComplex", [pass.tensor("viewAsComplex", this)]);
  }

  /** Flips each bit of integers, and negates bools. */
  bitwiseInvert(...extra: []): Tensor<D> {
    noMore("bitwiseInvert", extra);
    return apply("bitwise_invert", "bitwiseInvert", [pass.tensor("bitwiseInvert", this)]);
  }

  /** True where an element is zero or false. */
  logicalNot(...extra: []): Tensor<"bool"> {
    noMore("logicalNot", extra);
    return apply("logical_not", "logicalNot", [pass.tensor("logicalNot", this)]);
  }

  /** The sum. Dtypes mix as in NumPy, and a number takes the tensor's unless it is of a higher kind. */
  add<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("add", extra);
    return apply("add", "add", [pass.tensor("add", this), pass.operand("add", other)]);
  }

  /** The difference. */
  sub<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("sub", extra);
    return apply("sub", "sub", [pass.tensor("sub", this), pass.operand("sub", other)]);
  }

  /** The product. */
  mul<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("mul", extra);
    return apply("mul", "mul", [pass.tensor("mul", this), pass.operand("mul", other)]);
  }

  /** True division. Integers of up to 16 bits give `f32`, and wider ones `f64`. */
  div<Other extends Operand>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("div", extra);
    return apply("div", "div", [pass.tensor("div", this), pass.operand("div", other)]);
  }

  /** The quotient, rounded down. */
  floorDivide<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("floorDivide", extra);
    return apply("floor_divide", "floorDivide", [pass.tensor("floorDivide", this), pass.operand("floorDivide", other)]);
  }

  /** What the quotient leaves if it is rounded down. It has the divisor's sign. */
  remainder<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("remainder", extra);
    return apply("remainder", "remainder", [pass.tensor("remainder", this), pass.operand("remainder", other)]);
  }

  /** Each element to a power. */
  pow<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("pow", extra);
    return apply("pow", "pow", [pass.tensor("pow", this), pass.operand("pow", other)]);
  }

  /** The lesser of each pair; NaN wins. */
  minimum<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("minimum", extra);
    return apply("minimum", "minimum", [pass.tensor("minimum", this), pass.operand("minimum", other)]);
  }

  /** The greater of each pair; NaN wins. */
  maximum<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("maximum", extra);
    return apply("maximum", "maximum", [pass.tensor("maximum", this), pass.operand("maximum", other)]);
  }

  /** The angle of the point whose `y` is the first and whose `x` is the other, from -pi to pi. */
  atan2<Other extends Operand>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("atan2", extra);
    return apply("atan2", "atan2", [pass.tensor("atan2", this), pass.operand("atan2", other)]);
  }

  /** `sqrt(x * x + other * other)`, with no overflow on the way. */
  hypot<Other extends Operand>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("hypot", extra);
    return apply("hypot", "hypot", [pass.tensor("hypot", this), pass.operand("hypot", other)]);
  }

  /** `log(exp(x) + exp(other))`, with no overflow on the way. */
  logaddexp<Other extends Operand>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("logaddexp", extra);
    return apply("logaddexp", "logaddexp", [pass.tensor("logaddexp", this), pass.operand("logaddexp", other)]);
  }

  /** The magnitude of the first with the sign of the other. */
  copysign<Other extends Operand>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("copysign", extra);
    return apply("copysign", "copysign", [pass.tensor("copysign", this), pass.operand("copysign", other)]);
  }

  /** The next float in the direction of the other. */
  nextafter<Other extends Operand>(other: Other, ...extra: []): Tensor<Quotient<D, Other>> {
    noMore("nextafter", extra);
    return apply("nextafter", "nextafter", [pass.tensor("nextafter", this), pass.operand("nextafter", other)]);
  }

  /** The bits that both have. */
  bitwiseAnd<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("bitwiseAnd", extra);
    return apply("bitwise_and", "bitwiseAnd", [pass.tensor("bitwiseAnd", this), pass.operand("bitwiseAnd", other)]);
  }

  /** The bits that either has. */
  bitwiseOr<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("bitwiseOr", extra);
    return apply("bitwise_or", "bitwiseOr", [pass.tensor("bitwiseOr", this), pass.operand("bitwiseOr", other)]);
  }

  /** The bits that differ. */
  bitwiseXor<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("bitwiseXor", extra);
    return apply("bitwise_xor", "bitwiseXor", [pass.tensor("bitwiseXor", this), pass.operand("bitwiseXor", other)]);
  }

  /** Moves the bits up. */
  bitwiseLeftShift<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("bitwiseLeftShift", extra);
    return apply("bitwise_left_shift", "bitwiseLeftShift", [pass.tensor("bitwiseLeftShift", this), pass.operand("bitwiseLeftShift", other)]);
  }

  /** Moves the bits down, and keeps the sign. */
  bitwiseRightShift<Other extends Operand>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("bitwiseRightShift", extra);
    return apply("bitwise_right_shift", "bitwiseRightShift", [pass.tensor("bitwiseRightShift", this), pass.operand("bitwiseRightShift", other)]);
  }

  /** True where both are. */
  logicalAnd(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("logicalAnd", extra);
    return apply("logical_and", "logicalAnd", [pass.tensor("logicalAnd", this), pass.operand("logicalAnd", other)]);
  }

  /** True where either is. */
  logicalOr(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("logicalOr", extra);
    return apply("logical_or", "logicalOr", [pass.tensor("logicalOr", this), pass.operand("logicalOr", other)]);
  }

  /** True where only one is. */
  logicalXor(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("logicalXor", extra);
    return apply("logical_xor", "logicalXor", [pass.tensor("logicalXor", this), pass.operand("logicalXor", other)]);
  }

  /** True where the elements are equal. */
  equal(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("equal", extra);
    return apply("equal", "equal", [pass.tensor("equal", this), pass.operand("equal", other)]);
  }

  /** True where the elements differ. */
  notEqual(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("notEqual", extra);
    return apply("not_equal", "notEqual", [pass.tensor("notEqual", this), pass.operand("notEqual", other)]);
  }

  /** True where the first is the lesser. */
  less(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("less", extra);
    return apply("less", "less", [pass.tensor("less", this), pass.operand("less", other)]);
  }

  /** True where the first is the lesser, or they are equal. */
  lessEqual(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("lessEqual", extra);
    return apply("less_equal", "lessEqual", [pass.tensor("lessEqual", this), pass.operand("lessEqual", other)]);
  }

  /** True where the first is the greater. */
  greater(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("greater", extra);
    return apply("greater", "greater", [pass.tensor("greater", this), pass.operand("greater", other)]);
  }

  /** True where the first is the greater, or they are equal. */
  greaterEqual(other: Operand, ...extra: []): Tensor<"bool"> {
    noMore("greaterEqual", extra);
    return apply("greater_equal", "greaterEqual", [pass.tensor("greaterEqual", this), pass.operand("greaterEqual", other)]);
  }

  /** `yes` where the condition is true, and `no` elsewhere. */
  select<First extends Operand, Second extends Operand>(yes: First, no: Second, ...extra: []): Tensor<Chosen<First, Second>> {
    noMore("select", extra);
    return apply("select", "select", [pass.tensor("select", this), ...pass.pair("select", yes, no)]);
  }

  /** Each element, but at least `min` and at most `max`. */
  clip(min?: Operand, max?: Operand, ...extra: []): Tensor<D> {
    noMore("clip", extra);
    return apply("clip", "clip", [pass.tensor("clip", this), min === undefined ? pass.absent : pass.operand("clip", min), max === undefined ? pass.absent : pass.operand("clip", max)]);
  }

  /** The sum over `axis`, or several, or all. Integers and bools are summed in 64 bits. */
  sum<T extends DType = Widened<D>>(axis?: number | readonly number[], options: Options.SumOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
    noMore("sum", extra, "to keep the axes, give the option keepDims");
    const { dtype, keepDims = false } = settings("sum", options, ["dtype", "keepDims"]);
    return apply("sum", "sum", [pass.tensor("sum", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), dtype === undefined ? pass.absent : pass.dtype(dtype), pass.flag("keepDims", keepDims)]);
  }

  /** The product over `axis`, or several, or all. Integers and bools are multiplied in 64 bits. */
  prod<T extends DType = Widened<D>>(axis?: number | readonly number[], options: Options.SumOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
    noMore("prod", extra, "to keep the axes, give the option keepDims");
    const { dtype, keepDims = false } = settings("prod", options, ["dtype", "keepDims"]);
    return apply("prod", "prod", [pass.tensor("prod", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), dtype === undefined ? pass.absent : pass.dtype(dtype), pass.flag("keepDims", keepDims)]);
  }

  /** The mean over `axis`, or several, or all. Integers and bools give floats. */
  mean<T extends DType = Floating<D>>(axis?: number | readonly number[], options: Options.SumOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
    noMore("mean", extra, "to keep the axes, give the option keepDims");
    const { dtype, keepDims = false } = settings("mean", options, ["dtype", "keepDims"]);
    return apply("mean", "mean", [pass.tensor("mean", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), dtype === undefined ? pass.absent : pass.dtype(dtype), pass.flag("keepDims", keepDims)]);
  }

  /** The variance over `axis`, or several, or all. */
  var(axis?: number | readonly number[], options: Options.VarianceOptions = {}, ...extra: []): Tensor<Real<Floating<D>>> {
    noMore("var", extra, "to keep the axes, give the option keepDims");
    const { correction = 0.0, keepDims = false } = settings("var", options, ["correction", "keepDims"]);
    return apply("var", "var", [pass.tensor("var", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.real("correction", correction), pass.flag("keepDims", keepDims)]);
  }

  /** The standard deviation over `axis`, or several, or all. */
  std(axis?: number | readonly number[], options: Options.VarianceOptions = {}, ...extra: []): Tensor<Real<Floating<D>>> {
    noMore("std", extra, "to keep the axes, give the option keepDims");
    const { correction = 0.0, keepDims = false } = settings("std", options, ["correction", "keepDims"]);
    return apply("std", "std", [pass.tensor("std", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.real("correction", correction), pass.flag("keepDims", keepDims)]);
  }

  /** The least element over `axis`, or several, or all. */
  min(axis?: number | readonly number[], options: Options.ReduceOptions = {}, ...extra: []): Tensor<D> {
    noMore("min", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("min", options, ["keepDims"]);
    return apply("min", "min", [pass.tensor("min", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** The greatest element over `axis`, or several, or all. */
  max(axis?: number | readonly number[], options: Options.ReduceOptions = {}, ...extra: []): Tensor<D> {
    noMore("max", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("max", options, ["keepDims"]);
    return apply("max", "max", [pass.tensor("max", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** Whether no element is zero, over `axis`, or several, or all. */
  all(axis?: number | readonly number[], options: Options.ReduceOptions = {}, ...extra: []): Tensor<"bool"> {
    noMore("all", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("all", options, ["keepDims"]);
    return apply("all", "all", [pass.tensor("all", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** Whether some element is not zero, over `axis`, or several, or all. */
  any(axis?: number | readonly number[], options: Options.ReduceOptions = {}, ...extra: []): Tensor<"bool"> {
    noMore("any", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("any", options, ["keepDims"]);
    return apply("any", "any", [pass.tensor("any", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** How many elements are not zero, over `axis`, or several, or all. */
  countNonzero(axis?: number | readonly number[], options: Options.ReduceOptions = {}, ...extra: []): Tensor<"i64"> {
    noMore("countNonzero", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("countNonzero", options, ["keepDims"]);
    return apply("count_nonzero", "countNonzero", [pass.tensor("countNonzero", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** The logarithm of the sum of exponentials over `axis`, or several, or all, with no overflow on the way. */
  logsumexp(axis?: number | readonly number[], options: Options.ReduceOptions = {}, ...extra: []): Tensor<Floating<D>> {
    noMore("logsumexp", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("logsumexp", options, ["keepDims"]);
    return apply("logsumexp", "logsumexp", [pass.tensor("logsumexp", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** The position of the first greatest element along `axis`. An `axis` of `null` flattens first. */
  argmax(axis: number | null = -1, options: Options.ReduceOptions = {}, ...extra: []): Tensor<"i64"> {
    noMore("argmax", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("argmax", options, ["keepDims"]);
    return apply("argmax", "argmax", [pass.tensor("argmax", this), axis === null ? pass.absent : pass.integer("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** The position of the first least element along `axis`. An `axis` of `null` flattens first. */
  argmin(axis: number | null = -1, options: Options.ReduceOptions = {}, ...extra: []): Tensor<"i64"> {
    noMore("argmin", extra, "to keep the axes, give the option keepDims");
    const { keepDims = false } = settings("argmin", options, ["keepDims"]);
    return apply("argmin", "argmin", [pass.tensor("argmin", this), axis === null ? pass.absent : pass.integer("axis", axis), pass.flag("keepDims", keepDims)]);
  }

  /** The running sum along `axis`. Integers and bools are summed in 64 bits. An `axis` of `null` flattens first. */
  cumsum<T extends DType = Widened<D>>(axis: number | null = -1, options: Options.RunningOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
    noMore("cumsum", extra);
    const { dtype, includeInitial = false } = settings("cumsum", options, ["dtype", "includeInitial"]);
    return apply("cumsum", "cumsum", [pass.tensor("cumsum", this), axis === null ? pass.absent : pass.integer("axis", axis), dtype === undefined ? pass.absent : pass.dtype(dtype), pass.flag("includeInitial", includeInitial)]);
  }

  /**
   * The running product along `axis`. Integers and bools are multiplied in 64 bits. An `axis` of `null` flattens
   * first.
   */
  cumprod<T extends DType = Widened<D>>(axis: number | null = -1, options: Options.RunningOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
    noMore("cumprod", extra);
    const { dtype, includeInitial = false } = settings("cumprod", options, ["dtype", "includeInitial"]);
    return apply("cumprod", "cumprod", [pass.tensor("cumprod", this), axis === null ? pass.absent : pass.integer("axis", axis), dtype === undefined ? pass.absent : pass.dtype(dtype), pass.flag("includeInitial", includeInitial)]);
  }

  /** The elements along `axis` in rising order, with NaN last. An `axis` of `null` flattens first. */
  sort(axis: number | null = -1, options: Options.SortOptions = {}, ...extra: []): Tensor<D> {
    noMore("sort", extra);
    const { descending = false, stable = true } = settings("sort", options, ["descending", "stable"]);
    return apply("sort", "sort", [pass.tensor("sort", this), axis === null ? pass.absent : pass.integer("axis", axis), pass.flag("descending", descending), pass.flag("stable", stable)]);
  }

  /**
   * The positions that sorting takes its elements from. Equal elements keep their order. An `axis` of `null`
   * flattens first.
   */
  argsort(axis: number | null = -1, options: Options.SortOptions = {}, ...extra: []): Tensor<"i64"> {
    noMore("argsort", extra);
    const { descending = false, stable = true } = settings("argsort", options, ["descending", "stable"]);
    return apply("argsort", "argsort", [pass.tensor("argsort", this), axis === null ? pass.absent : pass.integer("axis", axis), pass.flag("descending", descending), pass.flag("stable", stable)]);
  }

  /** The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number. */
  topK(k: number | Size, axis: number = -1, ...extra: []): Tensor<D> {
    noMore("topK", extra);
    return apply("top_k", "topK", [pass.tensor("topK", this), pass.size("k", k), pass.integer("axis", axis)]);
  }

  /** The positions of the `k` greatest elements along `axis`, the greatest first. */
  argTopK(k: number | Size, axis: number = -1, ...extra: []): Tensor<"i64"> {
    noMore("argTopK", extra);
    return apply("arg_top_k", "argTopK", [pass.tensor("argTopK", this), pass.size("k", k), pass.integer("axis", axis)]);
  }

  /** The positions at which `values` would go into a sorted vector. */
  searchsorted(values: Operand, options: Options.SearchOptions = {}, ...extra: []): Tensor<"i64"> {
    noMore("searchsorted", extra);
    const { side = "left", sorter } = settings("searchsorted", options, ["side", "sorter"]);
    return apply("searchsorted", "searchsorted", [pass.tensor("searchsorted", this), pass.operand("searchsorted", values), pass.text("side", side), sorter === undefined ? pass.absent : pass.operand("searchsorted", sorter)]);
  }

  /** True where an element is one of `candidates`. */
  isIn(candidates: Operand, options: Options.MembershipOptions = {}, ...extra: []): Tensor<"bool"> {
    noMore("isIn", extra);
    const { invert = false } = settings("isIn", options, ["invert"]);
    return apply("is_in", "isIn", [pass.tensor("isIn", this), pass.operand("isIn", candidates), pass.flag("invert", invert)]);
  }

  /** The same elements, in row-major order, under another shape. One size may be -1, for what is left. */
  reshape(shape: readonly (number | Size)[], ...extra: []): Tensor<D> {
    noMore("reshape", extra);
    return apply("reshape", "reshape", [pass.tensor("reshape", this), pass.shape("shape", shape)]);
  }

  /** All elements as a vector, in row-major order. */
  flatten(...extra: []): Tensor<D> {
    noMore("flatten", extra);
    return apply("flatten", "flatten", [pass.tensor("flatten", this)]);
  }

  /** Axis `i` of the result is axis `axes[i]` of the tensor. */
  permute(axes: readonly number[], ...extra: []): Tensor<D> {
    noMore("permute", extra);
    return apply("permute", "permute", [pass.tensor("permute", this), pass.order("axes", axes)]);
  }

  /** Swaps the last two axes. */
  transpose(...extra: []): Tensor<D> {
    noMore("transpose", extra, "it swaps the last two axes; use permute for others");
    return apply("transpose", "transpose", [pass.tensor("transpose", this)]);
  }

  /** Moves some axes to other positions, and keeps the order of the rest. */
  moveaxis(source: number | readonly number[], destination: number | readonly number[], ...extra: []): Tensor<D> {
    noMore("moveaxis", extra);
    return apply("moveaxis", "moveaxis", [pass.tensor("moveaxis", this), pass.oneOrSeveral("source", source), pass.oneOrSeveral("destination", destination)]);
  }

  /** Swaps two axes. */
  swapaxes(first: number, second: number, ...extra: []): Tensor<D> {
    noMore("swapaxes", extra);
    return apply("swapaxes", "swapaxes", [pass.tensor("swapaxes", this), pass.integer("first", first), pass.integer("second", second)]);
  }

  /** Repeats axes of size 1, and adds leading axes, to reach `shape`. */
  broadcastTo(shape: readonly (number | Size)[], ...extra: []): Tensor<D> {
    noMore("broadcastTo", extra);
    return apply("broadcast_to", "broadcastTo", [pass.tensor("broadcastTo", this), pass.shape("shape", shape)]);
  }

  /** Inserts an axis of size 1, or several, which become `axis` of the result. */
  unsqueeze(axis: number | readonly number[], ...extra: []): Tensor<D> {
    noMore("unsqueeze", extra);
    return apply("unsqueeze", "unsqueeze", [pass.tensor("unsqueeze", this), pass.oneOrSeveral("axis", axis)]);
  }

  /** Removes an axis of size 1, or several, or all. */
  squeeze(axis?: number | readonly number[], ...extra: []): Tensor<D> {
    noMore("squeeze", extra);
    return apply("squeeze", "squeeze", [pass.tensor("squeeze", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis)]);
  }

  /** Reverses `axis`, or several, or all. */
  flip(axis?: number | readonly number[], ...extra: []): Tensor<D> {
    noMore("flip", extra);
    return apply("flip", "flip", [pass.tensor("flip", this), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis)]);
  }

  /**
   * Moves each element `shift` places along `axis`, or through the whole tensor. What passes the end comes in at
   * the start.
   */
  roll(shift: number | readonly number[], axis?: number | readonly number[], ...extra: []): Tensor<D> {
    noMore("roll", extra);
    return apply("roll", "roll", [pass.tensor("roll", this), pass.oneOrSeveral("shift", shift), axis === undefined ? pass.absent : pass.oneOrSeveral("axis", axis)]);
  }

  /** Repeats the whole tensor along each of its last axes. */
  tile(repetitions: readonly (number | Size)[], ...extra: []): Tensor<D> {
    noMore("tile", extra);
    return apply("tile", "tile", [pass.tensor("tile", this), pass.shape("repetitions", repetitions)]);
  }

  /** Repeats each element along `axis`, or of the flattened tensor. */
  repeat(repeats: number | Size, axis?: number, ...extra: []): Tensor<D> {
    noMore("repeat", extra);
    return apply("repeat", "repeat", [pass.tensor("repeat", this), pass.size("repeats", repeats), axis === undefined ? pass.absent : pass.integer("axis", axis)]);
  }

  /** The entries along `axis`. The runtime must have started. */
  unstack(axis: number = 0, ...extra: []): Tensor<D>[] {
    noMore("unstack", extra);
    return applyList("unstack", "unstack", [pass.tensor("unstack", this), pass.integer("axis", axis)]);
  }

  /** Extends the axes, as NumPy's `pad`: by one width, one pair for before and after, or a pair for each axis. */
  pad(padWidth: number | Size | readonly (number | Size)[] | readonly (readonly (number | Size)[])[], mode: "constant" | "edge" | "reflect" | "symmetric" | "wrap" = "constant", options: Options.PadOptions = {}, ...extra: []): Tensor<D> {
    noMore("pad", extra);
    const { constantValues = 0 } = settings("pad", options, ["constantValues"]);
    return apply("pad", "pad", [pass.tensor("pad", this), pass.widths("padWidth", padWidth), pass.text("mode", mode), pass.operand("pad", constantValues)]);
  }

  /** Each matrix with zeros above diagonal `k`, which counts upward from the main one. */
  tril(k: number = 0, ...extra: []): Tensor<D> {
    noMore("tril", extra);
    return apply("tril", "tril", [pass.tensor("tril", this), pass.integer("k", k)]);
  }

  /** Each matrix with zeros below diagonal `k`, which counts upward from the main one. */
  triu(k: number = 0, ...extra: []): Tensor<D> {
    noMore("triu", extra);
    return apply("triu", "triu", [pass.tensor("triu", this), pass.integer("k", k)]);
  }

  /** Each element along `axis` less the one before it, `n` times over. */
  diff(n: number = 1, axis: number = -1, options: Options.DiffOptions = {}, ...extra: []): Tensor<D> {
    noMore("diff", extra);
    const { prepend, append } = settings("diff", options, ["prepend", "append"]);
    return apply("diff", "diff", [pass.tensor("diff", this), pass.count("n", n), pass.integer("axis", axis), prepend === undefined ? pass.absent : pass.operand("diff", prepend), append === undefined ? pass.absent : pass.operand("diff", append)]);
  }

  /**
   * Picks positions of one axis, which is replaced by the axes of `indices`. A negative index counts from the
   * end, and one out of range is an error.
   */
  take(axis: number, indices: Tensor, ...extra: []): Tensor<D> {
    noMore("take", extra);
    return apply("take", "take", [pass.tensor("take", this), pass.integer("axis", axis), pass.tensor("take", indices)]);
  }

  /** For each of `indices`, the element at that position of `axis`, in the same place along the others. */
  takeAlongAxis(indices: Tensor, axis: number = -1, ...extra: []): Tensor<D> {
    noMore("takeAlongAxis", extra);
    return apply("take_along_axis", "takeAlongAxis", [pass.tensor("takeAlongAxis", this), pass.tensor("takeAlongAxis", indices), pass.integer("axis", axis)]);
  }

  /** A copy in which each of `updates` lands where its index says: the inverse of `takeAlongAxis`. */
  scatter(indices: Tensor, updates: Operand, axis: number = -1, options: Options.ScatterOptions = {}, ...extra: []): Tensor<D> {
    noMore("scatter", extra);
    const { reduce = "replace" } = settings("scatter", options, ["reduce"]);
    return apply("scatter", "scatter", [pass.tensor("scatter", this), pass.tensor("scatter", indices), pass.operand("scatter", updates), pass.integer("axis", axis), pass.text("reduce", reduce)]);
  }

  /** Sums the entries along the first axis that have the same of `segmentIds`, into `numSegments` entries. */
  segmentSum(segmentIds: Tensor, numSegments: number | Size, ...extra: []): Tensor<D> {
    noMore("segmentSum", extra);
    return apply("segment_sum", "segmentSum", [pass.tensor("segmentSum", this), pass.tensor("segmentSum", segmentIds), pass.size("numSegments", numSegments)]);
  }

  /** The same with the greatest, which for an empty segment is the dtype's least value. */
  segmentMax(segmentIds: Tensor, numSegments: number | Size, ...extra: []): Tensor<D> {
    noMore("segmentMax", extra);
    return apply("segment_max", "segmentMax", [pass.tensor("segmentMax", this), pass.tensor("segmentMax", segmentIds), pass.size("numSegments", numSegments)]);
  }

  /** The same with the least, which for an empty segment is the dtype's greatest value. */
  segmentMin(segmentIds: Tensor, numSegments: number | Size, ...extra: []): Tensor<D> {
    noMore("segmentMin", extra);
    return apply("segment_min", "segmentMin", [pass.tensor("segmentMin", this), pass.tensor("segmentMin", segmentIds), pass.size("numSegments", numSegments)]);
  }

  /**
   * A new last axis of `numClasses`, with a one where these integers say. Any other integer gives a row of
   * zeros.
   */
  oneHot<T extends DType = "f32">(numClasses: number | Size, options: Options.FloatOptions<T> = {}, ...extra: []): Tensor<NoInfer<T>> {
    noMore("oneHot", extra);
    const { dtype = "f32" } = settings("oneHot", options, ["dtype"]);
    return apply("one_hot", "oneHot", [pass.tensor("oneHot", this), pass.size("numClasses", numClasses), pass.dtype(dtype)]);
  }

  /** The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast. */
  matmul<Other extends Tensor>(other: Other, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("matmul", extra);
    return apply("matmul", "matmul", [pass.tensor("matmul", this), pass.tensor("matmul", other)]);
  }

  /** The dot products of the vectors along `axis`. The first is conjugated. */
  vecdot<Other extends Tensor>(other: Other, axis: number = -1, ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("vecdot", extra);
    return apply("vecdot", "vecdot", [pass.tensor("vecdot", this), pass.tensor("vecdot", other), pass.integer("axis", axis)]);
  }

  /**
   * Sums products over pairs of `axes` and `otherAxes`. The result has the first's other axes, and then the
   * other's.
   */
  tensordot<Other extends Tensor>(other: Other, axes: number | readonly number[], otherAxes: number | readonly number[], ...extra: []): Tensor<Promoted<D, Other>> {
    noMore("tensordot", extra);
    return apply("tensordot", "tensordot", [pass.tensor("tensordot", this), pass.tensor("tensordot", other), pass.oneOrSeveral("axes", axes), pass.oneOrSeveral("otherAxes", otherAxes)]);
  }

  /** `exp(x)` over its sum along `axis`. */
  softmax(axis: number = -1, ...extra: []): Tensor<Floating<D>> {
    noMore("softmax", extra);
    return apply("softmax", "softmax", [pass.tensor("softmax", this), pass.integer("axis", axis)]);
  }

  /** The logarithm of the softmax, which stays finite where that would round to zero. */
  logSoftmax(axis: number = -1, ...extra: []): Tensor<Floating<D>> {
    noMore("logSoftmax", extra);
    return apply("log_softmax", "logSoftmax", [pass.tensor("logSoftmax", this), pass.integer("axis", axis)]);
  }

  /** `(x - mean) / sqrt(variance + epsilon)` along the last axis. */
  layerNorm(epsilon: number = 1e-5, ...extra: []): Tensor<D> {
    noMore("layerNorm", extra);
    return apply("layer_norm", "layerNorm", [pass.tensor("layerNorm", this), pass.real("epsilon", epsilon)]);
  }

  /** `x / sqrt(mean(x * x) + epsilon)` along the last axis. */
  rmsNorm(epsilon: number = 1e-5, ...extra: []): Tensor<D> {
    noMore("rmsNorm", extra);
    return apply("rms_norm", "rmsNorm", [pass.tensor("rmsNorm", this), pass.real("epsilon", epsilon)]);
  }

  /**
   * `softmax(x @ transpose(keys) / sqrt(d) + bias) @ values`, for queries `[.., m, d]`, keys `[.., n, d]` and
   * values `[.., n, e]`.
   */
  attention(keys: Tensor, values: Tensor, bias?: Tensor, ...extra: []): Tensor<D> {
    noMore("attention", extra);
    return apply("attention", "attention", [pass.tensor("attention", this), pass.tensor("attention", keys), pass.tensor("attention", values), bias === undefined ? pass.absent : pass.tensor("attention", bias)]);
  }

  /** Attention in which no query sees a later key. The last query lines up with the last key. */
  causalAttention(keys: Tensor, values: Tensor, bias?: Tensor, ...extra: []): Tensor<D> {
    noMore("causalAttention", extra);
    return apply("causal_attention", "causalAttention", [pass.tensor("causalAttention", this), pass.tensor("causalAttention", keys), pass.tensor("causalAttention", values), bias === undefined ? pass.absent : pass.tensor("causalAttention", bias)]);
  }

  /**
   * Rotary position embedding as in Llama: each element of the last axis' first half turns with its partner in
   * the second. `cosines` and `sines` have an entry for each pair.
   */
  rope(cosines: Tensor, sines: Tensor, ...extra: []): Tensor<D> {
    noMore("rope", extra);
    return apply("rope", "rope", [pass.tensor("rope", this), pass.tensor("rope", cosines), pass.tensor("rope", sines)]);
  }

  /**
   * The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
   * `[batch, frames, bins, 2]`, with the real part first.
   */
  stft(window: Tensor, hopLength: number, ...extra: []): Tensor<D> {
    noMore("stft", extra);
    return apply("stft", "stft", [pass.tensor("stft", this), pass.tensor("stft", window), pass.count("hopLength", hopLength)]);
  }

  /** Interpolates the last axes to `sizes`, with the pixels' outer edges aligned. */
  resize(sizes: readonly (number | Size)[], options: Options.ResizeOptions = {}, ...extra: []): Tensor<D> {
    noMore("resize", extra);
    const { method = "linear", antialias = false } = settings("resize", options, ["method", "antialias"]);
    return apply("resize", "resize", [pass.tensor("resize", this), pass.shape("sizes", sizes), pass.text("method", method), pass.flag("antialias", antialias)]);
  }

  /**
   * Convolves `[batch, channels, space..]` with `filters[out channels, channels / groups, window..]`. An option
   * is one number, or one for each spatial axis.
   */
  conv(filters: Tensor, options: Options.ConvOptions = {}, ...extra: []): Tensor<D> {
    noMore("conv", extra);
    const { stride = 1, padding = 0, dilation = 1, groups = 1 } = settings("conv", options, ["stride", "padding", "dilation", "groups"]);
    return apply("conv", "conv", [pass.tensor("conv", this), pass.tensor("conv", filters), pass.oneOrSeveral("stride", stride), pass.padding(padding, this), pass.oneOrSeveral("dilation", dilation), pass.count("groups", groups)]);
  }

  /** The transpose of `conv`, with `filters[channels, out channels / groups, window..]`. */
  convTranspose(filters: Tensor, options: Options.ConvTransposeOptions = {}, ...extra: []): Tensor<D> {
    noMore("convTranspose", extra);
    const { stride = 1, padding = 0, outputPadding = 0, dilation = 1, groups = 1 } = settings("convTranspose", options, ["stride", "padding", "outputPadding", "dilation", "groups"]);
    return apply("conv_transpose", "convTranspose", [pass.tensor("convTranspose", this), pass.tensor("convTranspose", filters), pass.oneOrSeveral("stride", stride), pass.padding(padding, this), pass.oneOrSeveral("outputPadding", outputPadding), pass.oneOrSeveral("dilation", dilation), pass.count("groups", groups)]);
  }

  /** The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins. */
  maxPool(size: number | readonly number[], options: Options.PoolOptions = {}, ...extra: []): Tensor<D> {
    noMore("maxPool", extra);
    const { stride, padding = 0 } = settings("maxPool", options, ["stride", "padding"]);
    return apply("max_pool", "maxPool", [pass.tensor("maxPool", this), pass.oneOrSeveral("size", size), stride === undefined ? pass.absent : pass.oneOrSeveral("stride", stride), pass.padding(padding, this)]);
  }

  /**
   * The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros, but "same"
   * padding does not count.
   */
  avgPool(size: number | readonly number[], options: Options.PoolOptions = {}, ...extra: []): Tensor<D> {
    noMore("avgPool", extra);
    const { stride, padding = 0 } = settings("avgPool", options, ["stride", "padding"]);
    return apply("avg_pool", "avgPool", [pass.tensor("avgPool", this), pass.oneOrSeveral("size", size), stride === undefined ? pass.absent : pass.oneOrSeveral("stride", stride), pass.padding(padding, this)]);
  }

  /**
   * An LSTM over `[batch, time, features]`. As in Keras, `kernel` is `[features, 4 * units]`, `recurrentKernel`
   * is `[units, 4 * units]`, and the gates are input, forget, candidate and output. It gives the hidden state
   * after each step, as `[batch, time, units]`, and the final states.
   */
  lstm(kernel: Tensor, recurrentKernel: Tensor, bias?: Tensor, options: Options.LstmOptions = {}, ...extra: []): { outputs: Tensor<Floating<D>>; hidden: Tensor<Floating<D>>; cell: Tensor<Floating<D>> } {
    noMore("lstm", extra);
    const { initialHidden, initialCell, mask, reverse = false, activation = "tanh", recurrentActivation = "sigmoid" } = settings("lstm", options, ["initialHidden", "initialCell", "mask", "reverse", "activation", "recurrentActivation"]);
    return applyNamed("lstm", "lstm", [pass.tensor("lstm", this), pass.tensor("lstm", kernel), pass.tensor("lstm", recurrentKernel), bias === undefined ? pass.absent : pass.tensor("lstm", bias), initialHidden === undefined ? pass.absent : pass.operand("lstm", initialHidden), initialCell === undefined ? pass.absent : pass.operand("lstm", initialCell), mask === undefined ? pass.absent : pass.operand("lstm", mask), pass.flag("reverse", reverse), pass.text("activation", activation), pass.text("recurrentActivation", recurrentActivation)], ["outputs", "hidden", "cell"]);
  }

  /**
   * As `lstm`, for a GRU, whose three gates are update, reset and candidate. `bias` is `[3 * units]`, or `[2, 3
   * * units]` for that of the input and that of the hidden state.
   */
  gru(kernel: Tensor, recurrentKernel: Tensor, bias?: Tensor, options: Options.GruOptions = {}, ...extra: []): { outputs: Tensor<Floating<D>>; hidden: Tensor<Floating<D>> } {
    noMore("gru", extra);
    const { initialHidden, mask, reverse = false, activation = "tanh", recurrentActivation = "sigmoid", resetAfter = true } = settings("gru", options, ["initialHidden", "mask", "reverse", "activation", "recurrentActivation", "resetAfter"]);
    return applyNamed("gru", "gru", [pass.tensor("gru", this), pass.tensor("gru", kernel), pass.tensor("gru", recurrentKernel), bias === undefined ? pass.absent : pass.tensor("gru", bias), initialHidden === undefined ? pass.absent : pass.operand("gru", initialHidden), mask === undefined ? pass.absent : pass.operand("gru", mask), pass.flag("reverse", reverse), pass.text("activation", activation), pass.text("recurrentActivation", recurrentActivation), pass.flag("resetAfter", resetAfter)], ["outputs", "hidden"]);
  }

  /** As `lstm`, for the cell `activation(x @ kernel + hidden @ recurrentKernel + bias)`. */
  rnn(kernel: Tensor, recurrentKernel: Tensor, bias?: Tensor, options: Options.RnnOptions = {}, ...extra: []): { outputs: Tensor<Floating<D>>; hidden: Tensor<Floating<D>> } {
    noMore("rnn", extra);
    const { initialHidden, mask, reverse = false, activation = "tanh" } = settings("rnn", options, ["initialHidden", "mask", "reverse", "activation"]);
    return applyNamed("rnn", "rnn", [pass.tensor("rnn", this), pass.tensor("rnn", kernel), pass.tensor("rnn", recurrentKernel), bias === undefined ? pass.absent : pass.tensor("rnn", bias), initialHidden === undefined ? pass.absent : pass.operand("rnn", initialHidden), mask === undefined ? pass.absent : pass.operand("rnn", mask), pass.flag("reverse", reverse), pass.text("activation", activation)], ["outputs", "hidden"]);
  }
}
