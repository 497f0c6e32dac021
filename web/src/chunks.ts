// The parts of the wasm that are fetched when they are first needed.

import { CHUNK_URLS, type ChunkUrls } from "./chunk-urls.js";
import { chosenBuild, engine, fetchConfigured, fetchConfiguredNow, holdFor, started, stop } from "./engine.js";

type ChunkName = keyof typeof CHUNK_URLS;

const linking = new Map<string, Promise<void>>();
const linked = new Set<string>();

/** If the main module is still to come, the chunk is fetched beside it. */
async function link(name: string, urls: ChunkUrls): Promise<void> {
  const build = chosenBuild().name;
  const [starting, fetched] = [engine(), fetchConfigured(`${build}-${name}`, urls[build])];
  // If both fail, the main module's error is the one to show.
  fetched.catch(() => undefined);
  const { exports } = await starting;
  await linkFetched(name, await fetched, exports);
}

/** @internal */
export async function linkFetched(
  name: string,
  module: WebAssembly.Module,
  main: WebAssembly.ModuleImports,
): Promise<void> {
  if (!linked.has(name)) await WebAssembly.instantiate(module, { main });
  linked.add(name);
}

/** @internal A fetch that failed is tried again by the next call. */
export async function linkChunk(name: string, urls: ChunkUrls = CHUNK_URLS[name as ChunkName]): Promise<void> {
  if (linked.has(name)) return;
  const pending = linking.get(name) ?? link(name, urls);
  linking.set(name, pending);
  await pending.catch((error: unknown) => {
    linking.delete(name);
    throw error;
  });
}

async function linkAll(...names: ChunkName[]): Promise<void> {
  await Promise.all(names.map((name) => linkChunk(name)));
}

/** The CPU evaluates expressions, and ops are composed as rare ONNX ops are. */
const FOR_OPS = ["cpu", "rare", "ops"] as const;

/** @internal For a caller that cannot wait. The thread is blocked until the chunk has come. */
export function linkNow(name: ChunkName): void {
  if (linked.has(name)) return;
  if (name === "ops") linkNow("rare");
  const { build, exports } = started();
  new WebAssembly.Instance(fetchConfiguredNow(`${build}-${name}`, CHUNK_URLS[name][build]), { main: exports });
  linked.add(name);
}

/** @internal The module has come to a chunk that was not foreseen. */
export function linkNumbered(number: number): void {
  try {
    linkNow(Object.keys(CHUNK_URLS)[number - 1] as ChunkName);
  } catch (error) {
    throw stop(error);
  }
}

/** @internal The CPU's kernels. */
export function linkCpu(): Promise<void> {
  return linkAll("cpu");
}

/** @internal The ONNX ops that ordinary models lack. */
export function linkRareOps(): Promise<void> {
  return linkAll("rare");
}

/** @internal The ops and the transforms of tensors. */
export function linkOps(): Promise<void> {
  return linkAll(...FOR_OPS);
}

/** @internal An op is about to be recorded. If its code is still to come, it and the calls after it wait in line. */
export function expectOp(): void {
  if (!FOR_OPS.every((name) => linked.has(name))) holdFor(linkOps);
}

/** @internal That chunk has the back end and its shader generator. */
export function linkWebGpu(): Promise<void> {
  return linkAll("webgpu");
}

/** @internal That chunk also has tracing and export. */
export function linkTraining(): Promise<void> {
  return linkAll(...FOR_OPS, "training");
}

/** @internal That chunk has the token loop. */
export function linkDecoding(): Promise<void> {
  return linkAll(...FOR_OPS, "decoding");
}

/** @internal That chunk reads GGUF and safetensors, and traces their models. */
export function linkFamilies(): Promise<void> {
  return linkAll(...FOR_OPS, "training", "families");
}
