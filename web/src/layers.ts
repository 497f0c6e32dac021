// The built-in layers. Their weights take their sizes from the first input, and are named and laid out as in PyTorch.

import { noMore, number, settings, whole } from "./checks.js";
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
  /** The zeros added at both ends. The default is 0. */
  padding?: number;
  /** The step between a filter's taps. The default is 1. */
  dilation?: number;
  /** The number of groups into which the channels are split. The default is 1. */
  groups?: number;
}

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

/** Convolves `[batch, channels, space..]` with filters of `size` along each spatial axis. */
export function conv(filters: number, size: number, options: ConvLayerOptions = {}, ...extra: []): Layer {
  noMore("conv", extra);
  const known = ["bias", "init", "stride", "padding", "dilation", "groups"] as const;
  const {
    bias = true,
    init = "glorotUniform",
    stride = 1,
    padding = 0,
    dilation = 1,
    groups = 1,
  } = settings("conv", options, known);
  return builtIn("conv", [
    ...initNumbers(init),
    bias ? 1 : 0,
    ...sizes({ filters, size, stride, padding, dilation, groups }),
  ]);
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
