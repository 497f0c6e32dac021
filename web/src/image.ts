// Tensors from pictures.

import { noMore, number, settings } from "./checks.js";
import { tensor } from "./create.js";
import type { DeviceId } from "./devices.js";
import { dtypeOf } from "./dtypes.js";
import { invalid, shown } from "./errors.js";
import { imageOnGpu } from "./image-on-gpu.js";
import { isTexture, pixels, placementOf, type Placement } from "./pictures.js";
import type { Tensor } from "./tensor.js";

/** Pixels, a texture, or anything that a canvas can draw: a canvas, an image, a `VideoFrame`, a video's current frame. */
export type ImageSource = ImageData | GPUTexture | Exclude<CanvasImageSource, SVGImageElement>;

/** How a picture is scaled, normalised and laid out. */
export interface ImageOptions {
  /** The size to scale to. Each is by default the source's own. */
  width?: number;
  /** See `width`. */
  height?: number;
  /** What to do where the proportions differ: `stretch`, the default; `crop` to the middle; or `letterbox`, with bars. */
  fit?: "stretch" | "crop" | "letterbox";
  /** The colour of those bars, from 0 to 1, by channel or for all. It is black by default. */
  fill?: number | readonly number[];
  /** By channel, or for all. Values go from 0 to 1, and become `(value - mean) / std`. */
  mean?: number | readonly number[];
  /** See `mean`. */
  std?: number | readonly number[];
  /** `nchw`, the default, is `[1, 3, height, width]`; `nhwc` is `[1, height, width, 3]`. */
  layout?: "nchw" | "nhwc";
  /** Where all that is done, such as `model.device.id`. On `webgpu`, which must be open, the picture never comes to the CPU. By default it is `cpu`, but for a texture. */
  device?: DeviceId;
}

type Colour = [red: number, green: number, blue: number];

/** @internal */
export interface Recipe extends Placement {
  mean: Colour;
  std: Colour;
  fill: Colour;
  shape: number[];
  /** The elements from one pixel to the next, and from one channel to the next. */
  strides: [pixel: number, channel: number];
}

/** The red, green and blue of a picture, as a batch of one. Alpha is dropped. */
export function imageTensor(source: ImageSource, options: ImageOptions = {}, ...extra: []): Tensor<"f32"> {
  noMore("imageTensor", extra);
  const known = ["width", "height", "fit", "fill", "mean", "std", "layout", "device"] as const;
  const { mean = 0, std = 1, fill = 0, layout = "nchw", fit = "stretch" } = settings("imageTensor", options, known);
  if (!["nchw", "nhwc"].includes(layout)) throw invalid(`layout is ${shown(layout)}`, 'use "nchw" or "nhwc"');
  if (!["stretch", "crop", "letterbox"].includes(fit))
    throw invalid(`fit is ${shown(fit)}`, 'use "stretch", "crop" or "letterbox"');
  const placement = placementOf(source, options);
  const { device = isTexture(source) ? "webgpu" : "cpu" } = options;
  if (!["cpu", "webgpu"].includes(device)) throw invalid(`device is ${shown(device)}`, 'use "cpu" or "webgpu"');
  if ("data" in source && dtypeOf(source.data) !== "u8")
    throw invalid(`the pixels are ${shown(source.data)}`, "give 8-bit RGBA, or use tensor");
  const { width, height } = placement;
  const recipe: Recipe = {
    ...placement,
    mean: byChannel("mean", mean),
    std: byChannel("std", std),
    fill: byChannel("fill", fill),
    shape: layout === "nchw" ? [1, 3, height, width] : [1, height, width, 3],
    strides: layout === "nchw" ? [1, width * height] : [3, 1],
  };
  return device === "webgpu" ? imageOnGpu(source, recipe) : imageOnCpu(source, recipe);
}

/** @internal */
export function byChannel(what: string, given: number | readonly number[]): Colour {
  const values = [given].flat().map((value) => number(what, value));
  if (values.length !== 1 && values.length !== 3) throw invalid(`${what} has ${values.length} values`, "give 1 or 3");
  return [0, 1, 2].map((channel) => Math.fround(values[channel % values.length]!)) as Colour;
}

function imageOnCpu(source: ImageSource, recipe: Recipe): Tensor<"f32"> {
  const { data, width: across, height: down } = pixels(source, recipe);
  if (data.length !== 4 * across * down)
    throw invalid(`a picture of ${across} by ${down} has ${data.length} bytes`, "give 8-bit RGBA, or use tensor");
  const { width, height, mean, std, fill } = recipe;
  const [left, top] = recipe.to;
  const [pixelStride, channelStride] = recipe.strides;
  const values = floatsFor(3 * width * height);
  const normalised = (value: number, channel: number): number =>
    Math.fround(Math.fround(value) - mean[channel]!) / std[channel]!;
  if (across * down < width * height) {
    fill.forEach((value, channel) => {
      const bar = normalised(value, channel);
      for (let pixel = 0; pixel < width * height; pixel++) values[channel * channelStride + pixel * pixelStride] = bar;
    });
  }
  const byByte = new Float32Array(3 * 256).map((_, at) => normalised((at % 256) / 255, at >> 8));
  for (let row = 0; row < down; row++) {
    const line = data.subarray(4 * row * across, 4 * (row + 1) * across);
    convertLine(line, byByte, values, ((top + row) * width + left) * pixelStride, pixelStride, channelStride);
  }
  return tensor(values, recipe.shape);
}

/** Apart from any closure, so that its variables stay in registers. */
function convertLine(
  line: ImageData["data"],
  byByte: Float32Array,
  values: Float32Array,
  first: number,
  pixelStride: number,
  channelStride: number,
): void {
  for (let from = 0, to = first; from < line.length; from += 4, to += pixelStride) {
    values[to] = byByte[line[from]!]!;
    values[to + channelStride] = byByte[256 + line[from + 1]!]!;
    values[to + 2 * channelStride] = byByte[512 + line[from + 2]!]!;
  }
}

/** New memory costs more than filling it does. */
let scratch: WeakRef<Float32Array> | undefined;

function floatsFor(length: number): Float32Array {
  const kept = scratch?.deref();
  if (kept?.length === length) return kept;
  const fresh = new Float32Array(length);
  scratch = new WeakRef(fresh);
  return fresh;
}
