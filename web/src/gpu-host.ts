// The host's WebGPU as wgpu gets to see it: with the features that wgpu does not know, or with a device of the page's.

import { requestDevice } from "./gpu-request.js";
import { platform } from "./platform.js";

/** @internal A device that the engine has opened. */
export interface HostDevice {
  readonly device: GPUDevice;
  /** Whether the page uses it too. Its own faults then do not end our work, and we never destroy it. */
  isShared: boolean;
  /** Ends our work on the device, as a fault in one of the engine's own calls does. */
  fail(error: GPUError): void;
}

type Listener = (event: { error: GPUError }) => void;

let pageDevice: GPUDevice | undefined;
let latest: HostDevice | undefined;

/** @internal */
export function adoptDevice(device: GPUDevice): void {
  pageDevice = device;
}

/** @internal The one that wgpu asked for last. */
export function latestDevice(): HostDevice {
  return latest!;
}

function hostGpu(): GPU | undefined {
  return (globalThis as { navigator?: { gpu?: GPU } }).navigator?.gpu;
}

/** @internal `undefined` if the host has no WebGPU. The page's device stands for an adapter that has just what it has. */
export function requestAdapter(): Promise<GPUAdapter | null> | undefined {
  if (!pageDevice) return hostGpu()?.requestAdapter({ powerPreference: "high-performance" });
  const { features, limits, adapterInfo: info } = pageDevice;
  const lent = overriding(pageDevice, { destroy: () => undefined });
  return Promise.resolve({ features, limits, info, requestDevice: () => Promise.resolve(lent) });
}

/** @internal The generated bindings call this in place of reading `navigator.gpu`. */
export function gpuForWgpu(): object | undefined {
  const gpu = hostGpu();
  if (!gpu && !pageDevice) return undefined;
  const adapterForWgpu = (adapter: GPUAdapter, lent: GPUDevice | undefined): GPUAdapter =>
    overriding(adapter, { requestDevice: async (wanted = {}) => watched(await requestDevice(adapter, wanted), lent) });
  return {
    wgslLanguageFeatures: new Set(gpu?.wgslLanguageFeatures?.keys()),
    requestAdapter: async () => {
      const lent = pageDevice;
      const adapter = await requestAdapter();
      return adapter ? adapterForWgpu(adapter, lent) : null;
    },
  };
}

function watched(opened: GPUDevice, lent: GPUDevice | undefined): GPUDevice {
  const device = lent ?? opened;
  let listener: Listener | undefined;
  const host = (latest = { device, isShared: device === lent, fail: (error) => listener?.({ error }) });
  if (!host.isShared) device.addEventListener("uncapturederror", ({ error }) => host.isShared || host.fail(error));
  return overriding(device, {
    ...(platform.startThread && { queue: copyingSharedMemory(device.queue) }),
    destroy: () => void (host.isShared || device.destroy()),
    addEventListener: (_: string, added: unknown) => (listener = added as Listener),
    removeEventListener: () => (listener = undefined),
  });
}

/** Dawn's binding for Node crashes on a view of shared memory, which a module with threads has. */
function copyingSharedMemory(queue: GPUQueue): GPUQueue {
  return overriding(queue, {
    writeBuffer: (buffer, offset, data, ...range) => {
      const isShared = data instanceof Uint8Array && data.buffer instanceof SharedArrayBuffer;
      queue.writeBuffer(buffer, offset, isShared ? data.slice() : data, ...range);
    },
  });
}

/** The methods of the host's objects work only on those very objects. */
function overriding<T extends object>(original: T, own: Partial<T>): T {
  return new Proxy(original, {
    get: (_, key): unknown => {
      const member: unknown = Reflect.get(Object.hasOwn(own, key) ? own : original, key);
      return typeof member === "function" ? member.bind(original) : member;
    },
  });
}
