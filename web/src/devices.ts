// What can run a model here, and the choice between them.

import { noMore } from "./checks.js";
import { linkCpu, linkWebGpu } from "./chunks.js";
import { engine, guardAside, type Engine } from "./engine.js";
import { causeOf, invalid, shown, TensorweftError } from "./errors.js";
import type { Device } from "./generated/relaxed.js";
import { adoptDevice, latestDevice, requestAdapter as requestHostAdapter, type HostDevice } from "./gpu-host.js";
import { subgroupMatrices } from "./gpu-request.js";
import { perform } from "./tasks.js";

/** A kind of device. A browser gives one WebGPU adapter at most. */
export type DeviceId = "webgpu" | "cpu";
/** `auto` is WebGPU if the browser has a hardware adapter that works and suits the model, and else the CPU. `gpu` is such an adapter or an error. */
export type DeviceChoice = DeviceId | "auto" | "gpu";

/** A device that this browser or process has. */
export interface DeviceInfo {
  /** The name that `load` and `to` take. */
  readonly id: DeviceId;
  /** What the adapter calls itself, or the wasm build and its threads. */
  readonly name: string;
  /** Whether it is a program that stands in for a GPU, whose times say nothing of one. */
  readonly software: boolean;
  /** The adapter's WebGPU features; or, of `simd128`, `relaxed-simd` and `threads`, those that the CPU uses. */
  readonly features: readonly string[];
  /** The adapter's WebGPU limits, or the CPU's `threads`. */
  readonly limits: Readonly<Record<string, number>>;
}

/** @internal */
export interface Opened {
  handle: Device;
  info: DeviceInfo;
}

/** @internal */
export interface OpenedGpu extends Opened {
  host: HostDevice;
}

let cpu: Opened | undefined;
let gpu: Promise<OpenedGpu> | undefined;
let latestGpu: OpenedGpu | undefined;

/** @internal For a caller that cannot wait. */
export function openedGpu(): OpenedGpu {
  if (!latestGpu) throw invalid("WebGPU has not been opened", "load a model on it first, or await gpuDevice()");
  return latestGpu;
}

/** @internal */
export function adoptGpu(device: GPUDevice): void {
  if (latestGpu?.host.device === device) return;
  adoptDevice(device);
  gpu = latestGpu = undefined;
}

/** The CPU, and then the WebGPU adapter if there is one. */
export async function devices(...extra: []): Promise<DeviceInfo[]> {
  noMore("devices", extra);
  const [adapter, started] = await Promise.all([findAdapter().catch(() => undefined), engine()]);
  return [describeCpu(started), ...(adapter ? [adapter] : [])];
}

/** @internal */
export function checkChoice(choice: unknown): void {
  if (choice !== "auto" && choice !== "gpu" && choice !== "webgpu" && choice !== "cpu") {
    throw invalid(`${shown(choice)} is not a device`, 'use "auto", "gpu", "webgpu" or "cpu"');
  }
}

/** @internal A named device is never replaced by another. With an `objection` to the GPU, `auto` is the CPU. */
export async function open(choice: DeviceChoice, objection?: string): Promise<Opened & { reason: string }> {
  checkChoice(choice);
  // Side by side, so that the GPU's chunk is fetched while the runtime starts.
  const starting = engine();
  const choosing = choose(choice, objection, starting);
  choosing.catch(() => undefined);
  await starting;
  return choosing;
}

async function choose(
  choice: DeviceChoice,
  objection: string | undefined,
  starting: Promise<Engine>,
): Promise<Opened & { reason: string }> {
  let reason = "it was asked for";
  if (choice === "gpu") {
    const { software, name } = await findAdapter();
    if (software) throw unavailable(`its only adapter, ${name}, is software, and "gpu" means hardware`);
  }
  if (choice === "webgpu" || choice === "gpu") return { ...(await openGpu()), reason };
  if (choice === "auto" && objection) {
    reason = `${objection}; ask for "webgpu" to use the GPU`;
  } else if (choice === "auto") {
    try {
      const { software, name } = await findAdapter();
      if (!software) return { ...(await openGpu()), reason: "the browser has a WebGPU adapter" };
      reason = `the only WebGPU adapter, ${name}, is software, which is slower; ask for "webgpu" to use it`;
    } catch (error) {
      reason = causeOf(error);
    }
  }
  const [started] = await Promise.all([starting, linkCpu()]);
  cpu ??= { handle: guardAside((wasm) => wasm.Device.cpu()), info: describeCpu(started) };
  return { ...cpu, reason: started.alone ? `${reason} (${started.alone})` : reason };
}

/** All models share one device, until it is lost. */
async function openGpu(): Promise<OpenedGpu> {
  const attempt = gpu;
  if (attempt) {
    const opened = await attempt;
    if (gpu !== attempt) return openGpu();
    // A lost one is left to the garbage collector, since another call may be about to use it.
    if (!guardAside(() => opened.handle.is_lost())) return opened;
  }
  gpu = (async (): Promise<OpenedGpu> => {
    try {
      const adapter = await requestAdapter();
      const info = describeAdapter(adapter);
      const [{ subgroup, f16, f32 }] = await Promise.all([subgroupMatrices(adapter).catch(blame(info)), linkWebGpu()]);
      const opening = perform<Device>((wasm) => wasm.Device.webgpu(subgroup, f16, f32));
      return (latestGpu = { info, handle: await opening.catch(blame(info)), host: latestDevice() });
    } catch (error) {
      gpu = undefined;
      throw error;
    }
  })();
  return gpu;
}

function blame(info: DeviceInfo): (error: unknown) => never {
  return (error) => {
    throw unavailable(`its adapter, ${info.name}, does not work: ${causeOf(error)}`, error);
  };
}

function unavailable(why: string, cause?: unknown): TensorweftError {
  const help = 'use the device "auto" or "cpu", or a browser with WebGPU on an https: page';
  return new TensorweftError("device-unavailable", `WebGPU is not available: ${why}`, help, cause);
}

async function findAdapter(): Promise<DeviceInfo> {
  return describeAdapter(await requestAdapter());
}

async function requestAdapter(): Promise<GPUAdapter> {
  const requested = requestHostAdapter();
  const secure = (globalThis as { isSecureContext?: boolean }).isSecureContext ?? true;
  if (!requested) throw unavailable(secure ? "there is no navigator.gpu" : "the page is not from https: or localhost");
  const adapter = await requested.catch((error: unknown) => {
    throw unavailable(causeOf(error), error);
  });
  if (!adapter) throw unavailable("the browser gave no adapter");
  return adapter;
}

function describeAdapter(adapter: GPUAdapter): DeviceInfo {
  const { description, vendor, architecture, isFallbackAdapter } = adapter.info;
  const name = description || `${vendor} ${architecture}`.trim() || "an unnamed adapter";
  const limits: Record<string, number> = {};
  // They are getters of the prototype, which only this loop reaches.
  for (const key in adapter.limits) {
    const limit: unknown = Reflect.get(adapter.limits, key);
    if (typeof limit === "number") limits[key] = limit;
  }
  const software = isFallbackAdapter || /swiftshader|llvmpipe/i.test(name);
  return { id: "webgpu", name, software, features: [...adapter.features].sort(), limits };
}

function describeCpu({ build, threads }: Engine): DeviceInfo {
  const features = [
    "simd128",
    ...(build.startsWith("simd") ? [] : ["relaxed-simd"]),
    ...(threads > 1 ? ["threads"] : []),
  ];
  const name = `wasm ${build.startsWith("simd") ? "SIMD" : "relaxed SIMD"}, ${threads} thread${threads > 1 ? "s" : ""}`;
  return { id: "cpu", name, software: false, features, limits: { threads } };
}
