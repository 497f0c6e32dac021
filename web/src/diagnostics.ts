// The built-in workloads and the kernel cases, for the benchmark page and the tests. Not part of the package's API.

import { linkChunk, linkTraining } from "./chunks.js";
import type { ChunkUrls } from "./chunk-urls.js";
import { tensor } from "./create.js";
import { open, type DeviceId } from "./devices.js";
import type { DType } from "./dtypes.js";
import { engine, free, guard } from "./engine.js";
import type { Bench, Parsed, Tensors, Trainer } from "./generated/relaxed.js";
import { compiledModel, deviceFor, loadAs, type LoadOptions } from "./load.js";
import type { Port } from "./model.js";
import type { ModelSource } from "./sources.js";
import { perform } from "./tasks.js";

const DIAGNOSTICS: ChunkUrls = {
  simd: () => new URL("./simd-diagnostics.wasm", import.meta.url),
  "simd-threads": () => new URL("./simd-threads-diagnostics.wasm", import.meta.url),
  relaxed: () => new URL("./relaxed-diagnostics.wasm", import.meta.url),
  threads: () => new URL("./threads-diagnostics.wasm", import.meta.url),
};

async function link(): Promise<void> {
  await Promise.all([linkTraining(), linkChunk("diagnostics", DIAGNOSTICS)]);
}

export interface WorkloadSpec {
  workload: string;
  size: number;
  batch: number;
  precision: DType;
}

export interface WorkloadInfo {
  inputShapes: Record<string, number[]>;
  /** What one run does. */
  unit: "flops" | "bytes";
  amount: number;
}

/** A workload whose inputs are on a device. */
export interface LoadedWorkload {
  /** Does the work `repeat` times, and waits for the device to finish. */
  run(repeat: number, signal?: AbortSignal): Promise<void>;
  /** Compares a sample of the latest result with the textbook formula. */
  check(): Promise<{ passed: boolean; error: number; tolerance: number }>;
  dispose(): void;
}

/** The workloads of `weft bench`. */
export async function workloads(): Promise<{ name: string; defaultSize: number }[]> {
  await link();
  const listed = guard((wasm) => wasm.workloads() as [string, number][]);
  return listed.map(([name, defaultSize]) => ({ name, defaultSize }));
}

export async function describeWorkload({ workload, size, batch, precision }: WorkloadSpec): Promise<WorkloadInfo> {
  await link();
  return guard((wasm) => {
    const sized = new wasm.SizedWorkload(workload, size, batch, precision);
    const inputs = sized.inputs() as [string, number[]][];
    const [unit, amount] = sized.work() as [WorkloadInfo["unit"], number];
    sized.free();
    return { inputShapes: Object.fromEntries(inputs), unit, amount };
  });
}

export async function loadWorkload(
  spec: WorkloadSpec,
  device: DeviceId,
  signal?: AbortSignal,
): Promise<LoadedWorkload> {
  await link();
  const { handle } = await open(device);
  const bench = await perform<Bench>((wasm) => {
    const sized = new wasm.SizedWorkload(spec.workload, spec.size, spec.batch, spec.precision);
    const task = sized.load(handle);
    sized.free();
    return task;
  }, signal);
  return {
    run: (repeat, abort) => perform(() => bench.run(repeat), abort),
    check: async () => {
      const [error, tolerance] = await perform<[number, number]>(() => bench.check());
      return { passed: error <= tolerance, error, tolerance };
    },
    dispose: () => free(bench),
  };
}

/**
 * The built-in ResNet-50 on made-up images. What it gives runs once: a step of training, which gives the loss, or an
 * inference, which gives the logits.
 */
export async function loadResNet(
  { size, batch, precision }: WorkloadSpec,
  train: boolean,
  device: DeviceId,
): Promise<{ run(): Promise<number[]>; dispose(): void }> {
  await link();
  const { handle } = await open(device);
  if (train) {
    const [trainer, data] = guard((wasm) => wasm.resnet_training(batch, size, precision, handle) as [Trainer, Tensors]);
    return {
      run: async () => (await perform<number[]>(() => trainer.step(data))).slice(0, 1),
      dispose: () => [trainer, data].forEach(free),
    };
  }
  const parsed = await perform<Parsed>((wasm) => wasm.resnet_model(size, precision));
  const model = await deviceFor(parsed, device)
    .then(([opened, info]) => compiledModel(parsed, opened, info, {}))
    .finally(() => free(parsed));
  const input = tensor(
    Float32Array.from({ length: batch * 3 * size * size }, (_, at) => Math.sin(at)),
    [batch, 3, size, size],
  );
  const run = async (): Promise<number[]> => {
    const outputs = await model.run({ input });
    return [...((await outputs.output?.data().finally(outputs[Symbol.dispose])) as Float32Array)];
  };
  return { run, dispose: () => [model, input].forEach((each) => each.dispose()) };
}

/** The families of kernel cases that `weft selftest` has for such a device. */
export async function families(device: DeviceId): Promise<{ name: string; count: number }[]> {
  await link();
  const { handle } = await open(device);
  return guard((wasm) => wasm.families(handle) as [string, number][]).map(([name, count]) => ({ name, count }));
}

/** How the device differs from the reference evaluator on one case, or `undefined` if it does not. */
export async function checkCase(
  device: DeviceId,
  family: string,
  number: number,
  signal?: AbortSignal,
): Promise<string | undefined> {
  await link();
  const { handle } = await open(device);
  return perform((wasm) => wasm.check_case(handle, family, number), signal);
}

export interface ModelFacts {
  inputs: Port[];
  /** For each input, the shape that `weft bench` assumes, if it declares one. */
  usualShapes: (number[] | undefined)[];
  /** Whether any weight is a half or quantised. */
  hasNarrowWeights: boolean;
}

/** Reads a model, and checks that it compiles for the CPU. */
export function describeModel(source: ModelSource, options: LoadOptions): Promise<ModelFacts> {
  return loadAs("load", source, { ...options, device: "cpu" }, async (parsed, handle, device) => {
    const model = await compiledModel(parsed, handle, device, {});
    model.dispose();
    return guard(() => ({
      inputs: [...model.inputs],
      usualShapes: parsed.usual_shapes() as ModelFacts["usualShapes"],
      hasNarrowWeights: parsed.has_narrow_weights(),
    }));
  });
}

/** The size of the wasm memory, which never shrinks. */
export async function reservedBytes(): Promise<number> {
  return (await engine()).memory.buffer.byteLength;
}
