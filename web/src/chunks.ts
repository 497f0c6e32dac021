// The parts of the wasm that are fetched when they are first needed.

import type { BuildName } from "./builds.js";
import { chosenBuild, engine, fetchConfigured } from "./engine.js";

/** @internal Each URL is written out in the one form that bundlers recognise. */
export type ChunkUrls = Record<BuildName, () => URL>;

const WEBGPU: ChunkUrls = {
  simd: () => new URL("./simd-webgpu.wasm", import.meta.url),
  relaxed: () => new URL("./relaxed-webgpu.wasm", import.meta.url),
  threads: () => new URL("./threads-webgpu.wasm", import.meta.url),
};

const TRAINING: ChunkUrls = {
  simd: () => new URL("./simd-training.wasm", import.meta.url),
  relaxed: () => new URL("./relaxed-training.wasm", import.meta.url),
  threads: () => new URL("./threads-training.wasm", import.meta.url),
};

const DECODING: ChunkUrls = {
  simd: () => new URL("./simd-decoding.wasm", import.meta.url),
  relaxed: () => new URL("./relaxed-decoding.wasm", import.meta.url),
  threads: () => new URL("./threads-decoding.wasm", import.meta.url),
};

const FAMILIES: ChunkUrls = {
  simd: () => new URL("./simd-families.wasm", import.meta.url),
  relaxed: () => new URL("./relaxed-families.wasm", import.meta.url),
  threads: () => new URL("./threads-families.wasm", import.meta.url),
};

const linking = new Map<string, Promise<void>>();

/** If the main module is still to come, the chunk is fetched beside it. */
async function link(name: string, urls: ChunkUrls): Promise<void> {
  const build = chosenBuild().name;
  const [started, fetched] = [engine(), fetchConfigured(`${build}-${name}`, urls[build])];
  // If both fail, the main module's error is the one to show.
  fetched.catch(() => undefined);
  const { exports } = await started;
  await WebAssembly.instantiate(await fetched, { main: exports });
}

/** @internal A fetch that failed is tried again by the next call. */
export async function linkChunk(name: string, urls: ChunkUrls): Promise<void> {
  const linked = linking.get(name) ?? link(name, urls);
  linking.set(name, linked);
  await linked.catch((error: unknown) => {
    linking.delete(name);
    throw error;
  });
}

/** @internal That chunk has the back end and its shader generator. */
export function linkWebGpu(): Promise<void> {
  return linkChunk("webgpu", WEBGPU);
}

/** @internal That chunk also has tracing and export. */
export function linkTraining(): Promise<void> {
  return linkChunk("training", TRAINING);
}

/** @internal That chunk has the token loop. */
export function linkDecoding(): Promise<void> {
  return linkChunk("decoding", DECODING);
}

/** @internal That chunk reads GGUF and safetensors, and traces their models. */
export async function linkFamilies(): Promise<void> {
  await Promise.all([linkTraining(), linkChunk("families", FAMILIES)]);
}
