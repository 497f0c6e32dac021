// The built-in layers. Their weights take their sizes from the first input, and are named and laid out as in PyTorch.

import { noMore, number, settings, truth, whole } from "./checks.js";
import { free, guard } from "./engine.js";
import { initNumbers, numbered, type Init, type Layer } from "./layer.js";

/** The weights of a dense layer or a conv. */
export interface WeightOptions {
  /** `true` by default. It starts at zero. */
  bias?: boolean;
  /** `glorotUniform` by default. */
  init?: Init;
}

/** Each number holds for every spatial axis. */
export interface ConvLayerOptions extends WeightOptions {
  /** The step between windows. The default is 1. */
  stride?: number;
  /** The zeros added at both ends, or Keras' `same`. A transposed conv cuts them off. The default is 0. */
  padding?: number | "same";
  /** The step between a filter's taps. The default is 1. */
  dilation?: number;
  /** The number of groups into which the channels are split. The default is 1. */
  groups?: number;
}

/** Those of a conv, and one more. */
export interface ConvTransposeLayerOptions extends ConvLayerOptions {
  /** What is added to the end of each spatial axis of the result. The default is 0. */
  outputPadding?: number;
}

/** The settings of an LSTM or a GRU. */
export interface RecurrentLayerOptions {
  /** Also runs from the last step to the first. Those results follow the others along the last axis. */
  bidirectional?: boolean;
  /** Gives only the hidden state that each direction ends with, as `[batch, units]`. */
  finalState?: boolean;
  /** The position of an input of `[batch, time]` whose zeros mark the steps to skip. */
  maskInput?: number;
}

const CONV_OPTIONS = ["bias", "init", "stride", "padding", "dilation", "groups"] as const;

function builtIn(name: string, numbers: number[] = []): Layer {
  return numbered((x, scope, owner) => {
    const handle = guard((wasm) => wasm.AnyLayer.built_in(name, Float64Array.from(numbers)));
    try {
      return scope.become(owner, handle, x);
    } finally {
      free(handle);
    }
  });
}

function sizes(named: Record<string, number>): number[] {
  return Object.entries(named).map(([name, size]) => whole(name, size, 0));
}

/** Layers one after another. Each is named by its position, from `0`. */
export function sequential(...layers: Layer[]): Layer {
  return numbered((input, scope, owner) =>
    layers.reduce((x, layer, position) => scope.applyFor(owner, String(position), layer, [x]), input),
  );
}

/** `x · weightᵀ + bias` along the last axis. */
export function dense(units: number, options: WeightOptions = {}, ...extra: []): Layer {
  noMore("dense", extra);
  const { bias = true, init = "glorotUniform" } = settings("dense", options, ["bias", "init"]);
  return builtIn("dense", [...initNumbers(init), bias ? 1 : 0, ...sizes({ units })]);
}

function convNumbers(filters: number, size: number, options: ConvLayerOptions): number[] {
  const { bias = true, init = "glorotUniform", stride = 1, padding = 0, dilation = 1, groups = 1 } = options;
  const steps = sizes({ filters, size, stride, dilation, groups });
  return [...initNumbers(init), bias ? 1 : 0, ...steps, padding === "same" ? -1 : whole("padding", padding, 0)];
}

/** Convolves `[batch, channels, space..]` with filters of `size` along each spatial axis. */
export function conv(filters: number, size: number, options: ConvLayerOptions = {}, ...extra: []): Layer {
  noMore("conv", extra);
  return builtIn("conv", convNumbers(filters, size, settings("conv", options, CONV_OPTIONS)));
}

/** The transpose of `conv`, which enlarges `[batch, channels, space..]` by its stride. */
export function convTranspose(
  filters: number,
  size: number,
  options: ConvTransposeLayerOptions = {},
  ...extra: []
): Layer {
  noMore("convTranspose", extra);
  const { outputPadding = 0 } = settings("convTranspose", options, [...CONV_OPTIONS, "outputPadding"]);
  return builtIn("convTranspose", [...convNumbers(filters, size, options), ...sizes({ outputPadding })]);
}

/** Makes each spatial axis of `[batch, channels, space..]` `factor` times as long, by repeating or interpolating. */
export function upsample(factor = 2, options: { linear?: boolean } = {}, ...extra: []): Layer {
  noMore("upsample", extra);
  const { linear = false } = settings("upsample", options, ["linear"]);
  return builtIn("upsample", [...sizes({ factor }), Number(truth("linear", linear))]);
}

function recurrent(name: string, units: number, options: RecurrentLayerOptions): Layer {
  const known = ["bidirectional", "finalState", "maskInput"] as const;
  const { bidirectional = false, finalState = false, maskInput } = settings(name, options, known);
  const flags = [truth("bidirectional", bidirectional), truth("finalState", finalState)].map(Number);
  return builtIn(name, [...sizes({ units }), ...flags, ...(maskInput === undefined ? [] : sizes({ maskInput }))]);
}

/** Long short-term memory over `[batch, time, features]`. It gives the hidden state after each step. */
export function lstm(units: number, options: RecurrentLayerOptions = {}, ...extra: []): Layer {
  noMore("lstm", extra);
  return recurrent("lstm", units, options);
}

/** Gated recurrent units over `[batch, time, features]`. It gives the hidden state after each step. */
export function gru(units: number, options: RecurrentLayerOptions = {}, ...extra: []): Layer {
  noMore("gru", extra);
  return recurrent("gru", units, options);
}

/** One of `count` rows of `width` for each integer. */
export function embedding(count: number, width: number, options: { init?: Init } = {}, ...extra: []): Layer {
  noMore("embedding", extra);
  const { init = { uniform: 0.05 } } = settings("embedding", options, ["init"]);
  return builtIn("embedding", [...initNumbers(init), ...sizes({ count, width })]);
}

/** Normalises each channel of `[batch, channels, ..]`. `momentum` is each batch's share of the running averages. */
export function batchNorm(options: { momentum?: number; epsilon?: number } = {}, ...extra: []): Layer {
  noMore("batchNorm", extra);
  const { momentum = 0.1, epsilon = 1e-5 } = settings("batchNorm", options, ["momentum", "epsilon"]);
  return builtIn("batchNorm", [number("momentum", momentum), number("epsilon", epsilon)]);
}

/** Normalises along the last axis, then scales and shifts. */
export function layerNorm(options: { epsilon?: number } = {}, ...extra: []): Layer {
  noMore("layerNorm", extra);
  return builtIn("layerNorm", [number("epsilon", settings("layerNorm", options, ["epsilon"]).epsilon ?? 1e-5)]);
}

/** Over `[batch, tokens, width]`. `maskInput` is the position of an input of `[batch, tokens]` whose zeros hide tokens. */
export function selfAttention(
  heads: number,
  options: { causal?: boolean; maskInput?: number } = {},
  ...extra: []
): Layer {
  noMore("selfAttention", extra);
  const { causal = false, maskInput } = settings("selfAttention", options, ["causal", "maskInput"]);
  return builtIn("selfAttention", [
    ...sizes({ heads }),
    causal ? 1 : 0,
    ...(maskInput === undefined ? [] : sizes({ maskInput })),
  ]);
}

/** In training, sets this share of the elements to zero, and scales the others. */
export function dropout(rate: number, ...extra: []): Layer {
  noMore("dropout", extra);
  return builtIn("dropout", [number("rate", rate)]);
}

/** Joins all axes but the batch. */
export function flatten(...extra: []): Layer {
  noMore("flatten", extra);
  return builtIn("flatten");
}

/** The mean of each channel of `[batch, channels, space..]`. */
export function globalAvgPool(...extra: []): Layer {
  noMore("globalAvgPool", extra);
  return builtIn("globalAvgPool");
}

/** ResNet-50 v1.5, with the weight names of torchvision and timm. */
export function resnet50(classes = 1000, ...extra: []): Layer {
  noMore("resnet50", extra);
  return builtIn("resnet50", sizes({ classes }));
}
