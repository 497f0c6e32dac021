// Scales and normalises a picture into a tensor on WebGPU.

import { openedGpu } from "./devices.js";
import { invalid } from "./errors.js";
import { filledOnGpu, submit, USAGE } from "./gpu-buffers.js";
import type { ImageSource, Recipe } from "./image.js";
import { isTexture, unreadable } from "./pictures.js";
import type { Tensor } from "./tensor.js";

const SIDE = 8;
/** Of `GPUTextureUsage`. A copy of a picture may be rendered. */
const [COPY_DST, TEXTURE_BINDING, RENDER_ATTACHMENT] = [0x2, 0x4, 0x10];

// A pixel is the mean of a grid of samples over its part of the source, so that a large picture does not alias.
const SHADER = `
struct Recipe { source: vec4f, place: vec4f, mean: vec4f, deviation: vec4f, fill: vec4f, size: vec2f, strides: vec2f }
@group(0) @binding(0) var<uniform> recipe: Recipe;
@group(0) @binding(1) var picture: texture_2d<f32>;
@group(0) @binding(2) var linear: sampler;
@group(0) @binding(3) var<storage, read_write> values: array<f32>;

@compute @workgroup_size(${SIDE}, ${SIDE}) fn main(@builtin(global_invocation_id) id: vec3u) {
  if (any(vec2f(id.xy) >= recipe.size)) { return; }
  let pixel = vec2f(id.xy) - recipe.place.xy;
  var colour = recipe.fill.rgb;
  if (all(pixel >= vec2f()) && all(pixel < recipe.place.zw)) {
    let scale = recipe.source.zw / recipe.place.zw;
    let samples = clamp(ceil(scale), vec2f(1), vec2f(16));
    colour = vec3f();
    for (var down = 0.5; down < samples.y; down += 1) {
      for (var across = 0.5; across < samples.x; across += 1) {
        let at = recipe.source.xy + (pixel + vec2f(across, down) / samples) * scale;
        colour += textureSampleLevel(picture, linear, at / vec2f(textureDimensions(picture)), 0).rgb;
      }
    }
    colour /= samples.x * samples.y;
  }
  let normalised = (colour - recipe.mean.rgb) / recipe.deviation.rgb;
  let first = (id.y * u32(recipe.size.x) + id.x) * u32(recipe.strides.x);
  let plane = select(u32(recipe.size.x) * u32(recipe.size.y), 1u, recipe.strides.y == 1);
  for (var channel = 0u; channel < 3; channel++) { values[first + channel * plane] = normalised[channel]; }
}`;

interface Kit {
  pipeline: GPUComputePipeline;
  sampler: GPUSampler;
  uniforms: GPUBuffer;
  /** The copy of the last picture. */
  texture?: GPUTexture;
}

const kits = new WeakMap<GPUDevice, Kit>();

function kitFor(device: GPUDevice): Kit {
  const kit = kits.get(device) ?? {
    pipeline: device.createComputePipeline({
      layout: "auto",
      compute: { module: device.createShaderModule({ code: SHADER }) },
    }),
    sampler: device.createSampler({ magFilter: "linear", minFilter: "linear" }),
    uniforms: device.createBuffer({ size: 96, usage: USAGE.uniform | USAGE.copyTo }),
  };
  kits.set(device, kit);
  return kit;
}

function textureOf(source: ImageSource, size: [number, number], device: GPUDevice, kit: Kit): GPUTexture {
  if (isTexture(source)) {
    const isFit = source.usage & TEXTURE_BINDING && source.sampleCount === 1 && source.depthOrArrayLayers === 1;
    if (isFit && /^(r|rg|rgba|bgra|rgb10a2)(8?unorm|16float)$/.test(source.format)) return source;
    const help = "give one layer of a format such as rgba8unorm or rgba16float, with the usage TEXTURE_BINDING";
    throw invalid(`this texture of ${source.format} cannot be sampled as it is`, help);
  }
  const most = device.limits.maxTextureDimension2D;
  if (Math.max(...size) > most)
    throw invalid(`the picture is over ${most} pixels wide or high`, 'use the device "cpu"');
  if (kit.texture?.width !== size[0] || kit.texture.height !== size[1]) {
    kit.texture?.destroy();
    const usage = COPY_DST | TEXTURE_BINDING | RENDER_ATTACHMENT;
    kit.texture = device.createTexture({ size, format: "rgba8unorm", usage });
  }
  try {
    if ("data" in source)
      device.queue.writeTexture({ texture: kit.texture }, source.data, { bytesPerRow: 4 * size[0] }, size);
    else device.queue.copyExternalImageToTexture({ source }, { texture: kit.texture }, size);
  } catch (error) {
    throw unreadable(error);
  }
  return kit.texture;
}

/** @internal */
export function imageOnGpu(source: ImageSource, recipe: Recipe): Tensor<"f32"> {
  const gpu = openedGpu();
  const { device } = gpu.host;
  const { from, to, mean, std, fill, width, height, strides } = recipe;
  return filledOnGpu(gpu, recipe.shape, "f32", (buffer) => {
    const verdict = submit(device, (encoder) => {
      const kit = kitFor(device);
      const view = textureOf(source, recipe.sourceSize, device, kit).createView();
      const numbers = [from, to, mean, 0, std, 0, fill, 0, width, height, strides].flat();
      device.queue.writeBuffer(kit.uniforms, 0, new Float32Array(numbers));
      const resources = [{ buffer: kit.uniforms }, view, kit.sampler, { buffer, size: 12 * width * height }];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      const pass = encoder.beginComputePass();
      pass.setPipeline(kit.pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout: kit.pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(Math.ceil(width / SIDE), Math.ceil(height / SIDE));
      pass.end();
    });
    // The tensor has been given out by then, and would be zeros.
    void verdict.then((objection) => objection && gpu.host.fail(objection));
  });
}
