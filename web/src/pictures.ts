// A picture's size, its place in a tensor, and its pixels on the host.

import { whole } from "./checks.js";
import { causeOf, invalid, shown, TensorweftError } from "./errors.js";
import type { ImageOptions, ImageSource } from "./image.js";

type Rectangle = [left: number, top: number, width: number, height: number];

/** @internal The part of a picture that is taken, and where it goes in an image of `width` by `height`. */
export interface Placement {
  sourceSize: [width: number, height: number];
  width: number;
  height: number;
  from: Rectangle;
  /** In whole pixels. */
  to: Rectangle;
}

/** @internal */
export function placementOf(source: ImageSource, options: ImageOptions): Placement {
  const sourceSize = sizeOf(source);
  const [sourceWidth, sourceHeight] = sourceSize;
  const width = whole("width", options.width ?? sourceWidth, 1);
  const height = whole("height", options.height ?? sourceHeight, 1);
  const placement: Placement = { sourceSize, width, height, from: [0, 0, ...sourceSize], to: [0, 0, width, height] };
  if (options.fit === "crop") {
    const scale = Math.min(sourceWidth / width, sourceHeight / height);
    placement.from = [
      (sourceWidth - width * scale) / 2,
      (sourceHeight - height * scale) / 2,
      width * scale,
      height * scale,
    ];
  } else if (options.fit === "letterbox") {
    const scale = Math.min(width / sourceWidth, height / sourceHeight);
    const [across, down] = sourceSize.map((size) => Math.max(1, Math.round(size * scale))) as [number, number];
    placement.to = [(width - across) >> 1, (height - down) >> 1, across, down];
  }
  return placement;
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

/** @internal */
export function isTexture(source: ImageSource): source is GPUTexture {
  return "createView" in source;
}

/** @internal */
export function unreadable(error: unknown): TensorweftError {
  const tainted = error instanceof Error && error.name === "SecurityError";
  const help = tainted
    ? 'a picture from another origin needs CORS and crossOrigin = "anonymous"'
    : "give a picture that is still open, and a size that a canvas can have";
  return new TensorweftError("invalid-input", `the image cannot be read: ${causeOf(error)}`, help, error);
}

/** That of the last picture, since a video's next frame has the same size. */
let kept: OffscreenCanvasRenderingContext2D | undefined;

/** @internal RGBA, of the size of the placement's `to`. */
export function pixels(
  source: ImageSource,
  { sourceSize, from, to: [, , width, height] }: Placement = placementOf(source, {}),
): Pick<ImageData, "data" | "width" | "height"> {
  if (isTexture(source))
    throw invalid("a GPUTexture cannot be read on the CPU", 'give imageTensor the device "webgpu"');
  const isAsItIs = [sourceSize, from.slice(2)].every((size) => size.join() === `${width},${height}`);
  if ("data" in source && isAsItIs) return source;
  if (typeof OffscreenCanvas === "undefined") {
    throw new TensorweftError("unsupported", "there is no canvas here to scale the image on", "scale it first");
  }
  try {
    const context = kept?.canvas.width === width && kept.canvas.height === height ? kept : canvas(width, height);
    // A picture of another origin would spoil it for good.
    kept = undefined;
    context.drawImage("data" in source ? drawn(source) : source, ...from, 0, 0, width, height);
    const read = context.getImageData(0, 0, width, height);
    kept = context;
    return read;
  } catch (error) {
    throw unreadable(error);
  }
}

function canvas(width: number, height: number): OffscreenCanvasRenderingContext2D {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error(`there is no canvas of ${width} by ${height}`);
  return Object.assign(context, { imageSmoothingQuality: "high", globalCompositeOperation: "copy" });
}

function drawn(image: ImageData): OffscreenCanvas {
  const context = canvas(image.width, image.height);
  context.putImageData(image, 0, 0);
  return context.canvas;
}
