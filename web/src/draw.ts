// Draws a tensor on a canvas, from the device that it is on.

import { noMore, settings } from "./checks.js";
import { invalid, shown } from "./errors.js";
import { refused, submit, USAGE, withBufferOf } from "./gpu-buffers.js";
import { byChannel } from "./image.js";
import { withComputed, type Tensor } from "./tensor.js";

/** How a tensor's values become colours. */
export interface DrawOptions {
  /** By default the channels are last if that axis has 1, 3 or 4 of them, and else first. */
  layout?: "nchw" | "nhwc";
  /** Red, green and blue from 0 to 1. With it, one channel is a mask: how opaque this colour is. Without, it is grey. */
  color?: readonly number[];
}

type Canvas = HTMLCanvasElement | OffscreenCanvas;

/** Channel `n` of the canvas is `offsets[n] + gains[n]` times the element `places[n]` after a pixel's first. */
interface Picture {
  width: number;
  height: number;
  pixelStride: number;
  places: number[];
  gains: number[];
  offsets: number[];
}

function pictureOf({ shape, dtype }: Tensor, { layout, color }: DrawOptions): Picture {
  const isChannels = (size: number | undefined): boolean => [1, 3, 4].includes(size ?? 0);
  const axes = shape.length === 4 && shape[0] === 1 ? shape.slice(1) : shape.length === 2 ? [1, ...shape] : shape;
  const isLast = shape.length > 2 && (layout ? layout === "nhwc" : isChannels(axes[2]));
  const [channels = 0, height = 0, width = 0] = isLast ? [axes[2], ...axes] : axes;
  if (axes.length !== 3 || !isChannels(channels) || !height || !width) {
    const help = "give [height, width], or one image of 1, 3 or 4 channels";
    throw invalid(`a tensor of shape [${shape.join(", ")}] is not a picture`, help);
  }
  if (color && channels > 1) throw invalid(`color is for one channel, and there are ${channels}`, "leave it out");
  const gain = dtype === "u8" ? 1 / 255 : 1;
  return {
    width,
    height,
    pixelStride: isLast ? channels : 1,
    places: [0, 1, 2, 3].map((channel) => (channel < channels ? channel : 0) * (isLast ? 1 : width * height)),
    gains: color ? [0, 0, 0, gain] : [gain, gain, gain, channels === 4 ? gain : 0],
    offsets: color ? [...byChannel("color", color), 0] : [0, 0, 0, channels === 4 ? 0 : 1],
  };
}

/**
 * Shows one image, whose values go from 0 to 1, or for `u8` to 255. The canvas takes its size. A tensor on WebGPU is drawn
 * there, through the canvas's `webgpu` context, and one on the CPU through its `2d` context.
 */
export async function draw(tensor: Tensor, canvas: Canvas, options: DrawOptions = {}, ...extra: []): Promise<void> {
  noMore("draw", extra);
  const { layout } = settings("draw", options, ["layout", "color"]);
  if (![undefined, "nchw", "nhwc"].includes(layout))
    throw invalid(`layout is ${shown(layout)}`, 'use "nchw" or "nhwc"');
  if (typeof (Object(canvas) as Canvas).getContext !== "function")
    throw invalid(`${shown(canvas)} is not a canvas`, "give a canvas element or an OffscreenCanvas");
  await withComputed(tensor, (image) => {
    const picture = pictureOf(image, options);
    return floats(image, async (values) => {
      if (values.device === "cpu") return drawOnCpu(await values.data(), canvas, picture);
      return withBufferOf(values, (buffer, { host }) => drawOnGpu(buffer, host.device, canvas, picture));
    });
  });
}

function floats<T>(image: Tensor, use: (floats: Tensor<"f32">) => Promise<T>): Promise<T> {
  if (image.dtype === "f32") return use(image as Tensor<"f32">);
  const cast = image.cast("f32");
  return use(cast).finally(() => cast.dispose());
}

function contextOf<Context>(canvas: Canvas, kind: "2d" | "webgpu", { width, height }: Picture): Context {
  const context = (canvas as OffscreenCanvas).getContext(kind);
  if (!context) throw invalid(`the canvas has a context other than "${kind}"`, "give each device a canvas of its own");
  // Setting a size clears the canvas, even if it is the same.
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  return context as Context;
}

function drawOnCpu(values: Float32Array, canvas: Canvas, picture: Picture): void {
  const { width, height, pixelStride, places, gains, offsets } = picture;
  const context = contextOf<OffscreenCanvasRenderingContext2D>(canvas, "2d", picture);
  let image = images.get(canvas);
  if (image?.width !== width || image.height !== height) images.set(canvas, (image = new ImageData(width, height)));
  const constant = new Uint8ClampedArray(offsets.map((offset) => 255 * offset));
  new Uint32Array(image.data.buffer).fill(new Uint32Array(constant.buffer)[0]!);
  for (const [channel, gain] of gains.entries()) {
    if (gain) paintChannel(image.data, channel, values.subarray(places[channel]), pixelStride, 255 * gain);
  }
  context.putImageData(image, 0, 0);
}

/** New memory costs more than filling it does. */
const images = new WeakMap<Canvas, ImageData>();

function paintChannel(
  pixels: ImageData["data"],
  channel: number,
  values: Float32Array,
  stride: number,
  gain: number,
): void {
  for (let to = channel, from = 0; to < pixels.length; to += 4, from += stride) pixels[to] = gain * values[from]!;
}

// One triangle covers the canvas.
const SHADER = `
struct Picture { places: vec4u, gains: vec4f, offsets: vec4f, width: u32, pixel_stride: u32 }
@group(0) @binding(0) var<uniform> picture: Picture;
@group(0) @binding(1) var<storage> values: array<f32>;

@vertex fn corner(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
  return vec4f(f32(index & 1) * 4 - 1, f32(index >> 1) * 4 - 1, 0, 1);
}

@fragment fn paint(@builtin(position) pixel: vec4f) -> @location(0) vec4f {
  let at = (u32(pixel.y) * picture.width + u32(pixel.x)) * picture.pixel_stride + picture.places;
  let read = vec4f(values[at.x], values[at.y], values[at.z], values[at.w]);
  let colour = saturate(select(picture.gains * read, picture.offsets, picture.gains == vec4f()));
  return vec4f(colour.rgb * colour.a, colour.a);
}`;
const FORMAT = "rgba8unorm";

const kits = new WeakMap<GPUDevice, { pipeline: GPURenderPipeline; uniforms: GPUBuffer }>();
const configured = new WeakMap<GPUCanvasContext, GPUDevice>();

function kitFor(device: GPUDevice): NonNullable<ReturnType<typeof kits.get>> {
  let kit = kits.get(device);
  if (!kit) {
    const module = device.createShaderModule({ code: SHADER });
    const stages = { vertex: { module }, fragment: { module, targets: [{ format: FORMAT } as const] } };
    const uniforms = device.createBuffer({ size: 64, usage: USAGE.uniform | USAGE.copyTo });
    kits.set(device, (kit = { pipeline: device.createRenderPipeline({ layout: "auto", ...stages }), uniforms }));
  }
  return kit;
}

async function drawOnGpu(buffer: GPUBuffer, device: GPUDevice, canvas: Canvas, picture: Picture): Promise<void> {
  const context = contextOf<GPUCanvasContext>(canvas, "webgpu", picture);
  if (configured.get(context) !== device) context.configure({ device, format: FORMAT, alphaMode: "premultiplied" });
  configured.set(context, device);
  const objection = await submit(device, (encoder) => {
    const { pipeline, uniforms } = kitFor(device);
    const words = new Uint32Array([...picture.places, ...Array<number>(8).fill(0), picture.width, picture.pixelStride]);
    new Float32Array(words.buffer).set([...picture.gains, ...picture.offsets], 4);
    device.queue.writeBuffer(uniforms, 0, words);
    const entries = [uniforms, buffer].map((each, binding) => ({ binding, resource: { buffer: each } }));
    const view = context.getCurrentTexture().createView();
    const pass = encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }] });
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    pass.draw(3);
    pass.end();
  });
  if (objection) throw refused(objection);
}
