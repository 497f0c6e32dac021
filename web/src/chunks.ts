// The parts of the wasm that are fetched when they are first needed.

import type { BuildName } from "./builds.js";
import { engine, fetchConfigured } from "./engine.js";

/** @internal Each URL is written out in the one form that bundlers recognise. */
export type ChunkUrls = Record<BuildName, () => URL>;

const TRAINING: ChunkUrls = {
  simd: () => new URL("./simd-training.wasm", import.meta.url),
  relaxed: () => new URL("./relaxed-training.wasm", import.meta.url),
  threads: () => new URL("./threads-training.wasm", import.meta.url),
};

const linking = new Map<string, Promise<unknown>>();

/** @internal A fetch that failed is tried again by the next call. */
export async function linkChunk(name: string, urls: ChunkUrls): Promise<void> {
  const { build, exports } = await engine();
  const linked =
    linking.get(name) ??
    fetchConfigured(`${build}-${name}`, urls[build]).then((module) =>
      WebAssembly.instantiate(module, { main: exports }),
    );
  linking.set(name, linked);
  await linked.catch((error: unknown) => {
    linking.delete(name);
    throw error;
  });
}

/** @internal That chunk also has tracing and export. */
export function linkTraining(): Promise<void> {
  return linkChunk("training", TRAINING);
}
