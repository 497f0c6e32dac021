// Shares the WebGPU device with the page, and moves tensors to and from the page's buffers.

import { knownDType, noMore, wholes } from "./checks.js";
import { adoptGpu, open, openedGpu, type OpenedGpu } from "./devices.js";
import { ARRAYS, PARTS, type DType } from "./dtypes.js";
import { guardAside } from "./engine.js";
import { invalid, shown, TensorweftError } from "./errors.js";
import { Slot, slotOf } from "./slot.js";
import { Tensor, withComputed } from "./tensor.js";

declare global {
  // Before version 6, TypeScript has these names only from @webgpu/types.
  /* eslint-disable @typescript-eslint/no-empty-object-type */
  interface GPUDevice {}
  interface GPUBuffer {}
  interface GPUTexture {}
  /* eslint-enable */
}

/** @internal The flags of `GPUBufferUsage`, which a server may not have as a global. */
export const USAGE = { copyFrom: 0x4, copyTo: 0x8, uniform: 0x40, storage: 0x80 };

function isA(type: string, value: unknown, member: string): void {
  if (typeof value !== "object" || value === null || !(member in value))
    throw invalid(`${shown(value)} is not a ${type}`, `give a ${type}`);
}

/**
 * Makes the page's own device the one that `webgpu` stands for from now on. It has only the features and limits that the
 * page asked for, so ask for `shader-f16`, `subgroups` and large buffers where the adapter has them.
 */
export async function useGpuDevice(device: GPUDevice, ...extra: []): Promise<void> {
  noMore("useGpuDevice", extra);
  isA("GPUDevice", device, "createBuffer");
  adoptGpu(device);
  await open("webgpu");
}

/** The device that `webgpu` stands for, for the page to use too. It is opened if need be. */
export async function gpuDevice(...extra: []): Promise<GPUDevice> {
  noMore("gpuDevice", extra);
  await open("webgpu");
  const { host } = openedGpu();
  host.isShared = true;
  return host.device;
}

/** @internal A new tensor on the GPU, which `fill` has to write before anything reads it. */
export function filledOnGpu<D extends DType>(
  { handle }: OpenedGpu,
  shape: readonly number[],
  dtype: D,
  fill: (buffer: GPUBuffer) => void,
): Tensor<D> {
  const made = guardAside((wasm) => wasm.webgpu_zeros(handle, dtype, Uint32Array.from(shape)));
  const tensor = new Tensor<D>(new Slot(() => made), { shape: Object.freeze(shape), dtype });
  try {
    fill(guardAside((wasm) => wasm.webgpu_buffer(handle, made) as GPUBuffer));
    return tensor;
  } catch (error) {
    tensor.dispose();
    throw error;
  }
}

/** @internal Calls `use` with the buffer of `tensor`, once that is computed. It may be disposed of meanwhile. */
export function withBufferOf<T>(
  tensor: Tensor,
  use: (buffer: GPUBuffer, gpu: OpenedGpu, kept: Tensor) => Promise<T>,
): Promise<T> {
  return withComputed(tensor, (kept) => {
    if (kept.device !== "webgpu") throw invalid("the tensor is on the CPU", 'move it with await tensor.to("webgpu")');
    const gpu = openedGpu();
    const buffer = guardAside((wasm) => wasm.webgpu_buffer(gpu.handle, slotOf("the tensor", kept).handle) as GPUBuffer);
    return use(buffer, gpu, kept);
  });
}

/** @internal Submits what `record` adds, and gives the device's objection to it, if it has one. */
export function submit(device: GPUDevice, record: (encoder: GPUCommandEncoder) => void): Promise<GPUError | null> {
  let verdict: Promise<GPUError | null>;
  device.pushErrorScope("validation");
  try {
    const encoder = device.createCommandEncoder();
    record(encoder);
    device.queue.submit([encoder.finish()]);
  } finally {
    // A lost device is reported by the next run.
    verdict = device.popErrorScope().catch(() => null);
  }
  return verdict;
}

/** @internal */
export function refused({ message }: GPUError): TensorweftError {
  return invalid(
    `WebGPU refused: ${message.trim()}`,
    "give what belongs to the device of gpuDevice(), and is not mapped",
  );
}

/** WebGPU copies whole words. */
function bytesOf(shape: readonly number[], dtype: DType): number {
  if (PARTS[dtype] || !/^(bool|b?f16|f32|f64|[iu](8|16|32|64))$/.test(dtype))
    throw invalid(`a GPUBuffer cannot be of ${dtype}`, "use a real dtype of 8 bits or more");
  const each = dtype.endsWith("f16") ? 2 : new ARRAYS[dtype](0).BYTES_PER_ELEMENT;
  return Math.ceil(shape.reduce((product, size) => product * size, each) / 4) * 4;
}

function checkBuffer(buffer: GPUBuffer, bytes: number, usage: number, usageName: string): void {
  isA("GPUBuffer", buffer, "mapAsync");
  if (!(buffer.usage & usage)) throw invalid(`the buffer lacks the usage ${usageName}`, "make it with that");
  if (buffer.size < bytes) throw invalid(`the buffer has ${buffer.size} bytes`, `give one of ${bytes} or more`);
}

/** A tensor with a copy of the start of `buffer`, in row-major order. The copy is made on the device. */
export async function fromGpuBuffer<D extends DType = "f32">(
  buffer: GPUBuffer,
  shape: readonly number[],
  dtype?: D,
  ...extra: []
): Promise<Tensor<D>> {
  noMore("fromGpuBuffer", extra);
  const [sizes, wanted] = [wholes("shape", shape, 0), knownDType(dtype ?? ("f32" as D))];
  const bytes = bytesOf(sizes, wanted);
  checkBuffer(buffer, bytes, USAGE.copyFrom, "COPY_SRC");
  const gpu = openedGpu();
  let verdict!: Promise<GPUError | null>;
  const tensor = filledOnGpu(gpu, sizes, wanted, (own) => {
    verdict = submit(gpu.host.device, (encoder) => encoder.copyBufferToBuffer(buffer, 0, own, 0, bytes));
  });
  const objection = await verdict;
  if (!objection) return tensor;
  tensor.dispose();
  throw refused(objection);
}

/**
 * Computes a tensor that is on WebGPU, and copies its elements to the start of `target`, on the device. Without a target
 * it makes a storage buffer, which is the caller's to destroy.
 */
export async function toGpuBuffer(tensor: Tensor, target?: GPUBuffer, ...extra: []): Promise<GPUBuffer> {
  noMore("toGpuBuffer", extra);
  return withBufferOf(tensor, async (own, { host: { device } }, { shape, dtype }) => {
    const size = bytesOf(shape, dtype);
    const buffer = target ?? device.createBuffer({ size, usage: USAGE.storage | USAGE.copyFrom | USAGE.copyTo });
    checkBuffer(buffer, size, USAGE.copyTo, "COPY_DST");
    const objection = await submit(device, (encoder) => encoder.copyBufferToBuffer(own, 0, buffer, 0, size));
    if (objection && !target) buffer.destroy();
    if (objection) throw refused(objection);
    return buffer;
  });
}
