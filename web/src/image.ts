// Tensors from pictures.

import { noMore, number, settings, whole } from "./checks.js";
import { tensor } from "./create.js";
import { dtypeOf } from "./dtypes.js";
import { causeOf, invalid, shown, TensorweftError } from "./errors.js";
import { scope } from "./scope.js";
import type { Tensor } from "./tensor.js";

/** Pixels, or anything that a canvas can draw: a canvas, an image, a video's current frame. */
export type ImageSource = ImageData | Exclude<CanvasImageSource, SVGImageElement>;

/** How a picture is scaled, normalised and laid out. */
export interface ImageOptions {
  /** The size to scale to. Each is by default the source's own. */
  width?: number;
  /** See `width`. */
  height?: number;
  /** What to do where the proportions differ: `stretch`, the default, or `crop` to the middle. */
  fit?: "stretch" | "crop";
  /** By channel, or for all. Values go from 0 to 1, and become `(value - mean) / std`. */
  mean?: number | readonly number[];
  /** See `mean`. */
  std?: number | readonly number[];
  /** `nchw`, the default, is `[1, 3, height, width]`; `nhwc` is `[1, height, width, 3]`. */
  layout?: "nchw" | "nhwc";
}

/** The red, green and blue of a picture, as a batch of one. Alpha is dropped. */
export function imageTensor(source: ImageSource, options: ImageOptions = {}, ...extra: []): Tensor<"f32"> {
  noMore("imageTensor", extra);
  const {
    mean = 0,
    std = 1,
    layout = "nchw",
    fit = "stretch",
  } = settings("imageTensor", options, ["width", "height", "fit", "mean", "std", "layout"]);
  if (!["nchw", "nhwc"].includes(layout)) throw invalid(`layout is ${shown(layout)}`, 'use "nchw" or "nhwc"');
  if (!["stretch", "crop"].includes(fit)) throw invalid(`fit is ${shown(fit)}`, 'use "stretch" or "crop"');
  const { data, width, height } = pixels(source, options);
  if (dtypeOf(data) !== "u8") throw invalid(`the pixels are ${shown(data)}`, "give 8-bit RGBA, or use tensor");
  return scope(() => {
    const colours = tensor(data, [1, height, width, 4]).slice(3, 0, 3).cast("f32").div(255);
    const normalised = colours.sub(byChannel("mean", mean)).div(byChannel("std", std));
    return layout === "nchw" ? normalised.permute([0, 3, 1, 2]) : normalised;
  });
}

function byChannel(what: string, given: number | readonly number[]): Tensor {
  const values = [given].flat().map((value) => number(what, value));
  if (values.length !== 1 && values.length !== 3) throw invalid(`${what} has ${values.length} values`, "give 1 or 3");
  return tensor(values);
}

/** @internal */
export function pixels(source: ImageSource, options: ImageOptions): Pick<ImageData, "data" | "width" | "height"> {
  const [sourceWidth, sourceHeight] = sizeOf(source);
  const width = whole("width", options.width ?? sourceWidth, 1);
  const height = whole("height", options.height ?? sourceHeight, 1);
  if ("data" in source && width === sourceWidth && height === sourceHeight) return source;
  if (typeof OffscreenCanvas === "undefined") {
    throw new TensorweftError("unsupported", "there is no canvas here to scale the image on", "scale it first");
  }
  const scale = Math.min(sourceWidth / width, sourceHeight / height);
  const [cropWidth, cropHeight] =
    options.fit === "crop" ? [width * scale, height * scale] : [sourceWidth, sourceHeight];
  const [left, top] = [(sourceWidth - cropWidth) / 2, (sourceHeight - cropHeight) / 2];
  try {
    const context = canvas(width, height);
    context.imageSmoothingQuality = "high";
    context.drawImage("data" in source ? drawn(source) : source, left, top, cropWidth, cropHeight, 0, 0, width, height);
    return context.getImageData(0, 0, width, height);
  } catch (error) {
    const tainted = error instanceof Error && error.name === "SecurityError";
    const help = tainted
      ? 'a picture from another origin needs CORS and crossOrigin = "anonymous"'
      : "give a picture that is still open, and a size that a canvas can have";
    throw new TensorweftError("invalid-input", `the image cannot be read: ${causeOf(error)}`, help, error);
  }
}

/** Of the content, which an element's `width` and `height` are not. */
function sizeOf(source: unknown): [number, number] {
  const sizes = Object(source) as Record<string, unknown>;
  const width = sizes.videoWidth ?? sizes.naturalWidth ?? sizes.displayWidth ?? sizes.width;
  const height = sizes.videoHeight ?? sizes.naturalHeight ?? sizes.displayHeight ?? sizes.height;
  if (typeof width !== "number" || typeof height !== "number") {
    const help = "give ImageData, a canvas, an image or a video; decode a file with createImageBitmap";
    throw invalid(`${shown(source)} is not a picture`, help);
  }
  // A video knows its size before it has a frame, and draws as nothing until then.
  const HAVE_CURRENT_DATA = 2;
  if (!width || !height || sizes.complete === false || Number(sizes.readyState) < HAVE_CURRENT_DATA) {
    throw invalid("the picture has no pixels yet", "wait for image.decode(), or for the video's loadeddata event");
  }
  return [width, height];
}

function canvas(width: number, height: number): OffscreenCanvasRenderingContext2D {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error(`there is no canvas of ${width} by ${height}`);
  return context;
}

function drawn(image: ImageData): OffscreenCanvas {
  const context = canvas(image.width, image.height);
  context.putImageData(image, 0, 0);
  return context.canvas;
}
