// Where the chunks of each build are. Each URL is written out in the one form that bundlers recognise.

import type { BuildName } from "./builds.js";

/** @internal */
export type ChunkUrls = Record<BuildName, () => URL>;

/** @internal In the order of web/bindgen/src/split.rs, which numbers them from 1. */
export const CHUNK_URLS = {
  cpu: {
    simd: () => new URL("./simd-cpu.wasm", import.meta.url),
    "simd-threads": () => new URL("./simd-threads-cpu.wasm", import.meta.url),
    relaxed: () => new URL("./relaxed-cpu.wasm", import.meta.url),
    threads: () => new URL("./threads-cpu.wasm", import.meta.url),
  },
  rare: {
    simd: () => new URL("./simd-rare.wasm", import.meta.url),
    "simd-threads": () => new URL("./simd-threads-rare.wasm", import.meta.url),
    relaxed: () => new URL("./relaxed-rare.wasm", import.meta.url),
    threads: () => new URL("./threads-rare.wasm", import.meta.url),
  },
  ops: {
    simd: () => new URL("./simd-ops.wasm", import.meta.url),
    "simd-threads": () => new URL("./simd-threads-ops.wasm", import.meta.url),
    relaxed: () => new URL("./relaxed-ops.wasm", import.meta.url),
    threads: () => new URL("./threads-ops.wasm", import.meta.url),
  },
  webgpu: {
    simd: () => new URL("./simd-webgpu.wasm", import.meta.url),
    "simd-threads": () => new URL("./simd-threads-webgpu.wasm", import.meta.url),
    relaxed: () => new URL("./relaxed-webgpu.wasm", import.meta.url),
    threads: () => new URL("./threads-webgpu.wasm", import.meta.url),
  },
  training: {
    simd: () => new URL("./simd-training.wasm", import.meta.url),
    "simd-threads": () => new URL("./simd-threads-training.wasm", import.meta.url),
    relaxed: () => new URL("./relaxed-training.wasm", import.meta.url),
    threads: () => new URL("./threads-training.wasm", import.meta.url),
  },
  decoding: {
    simd: () => new URL("./simd-decoding.wasm", import.meta.url),
    "simd-threads": () => new URL("./simd-threads-decoding.wasm", import.meta.url),
    relaxed: () => new URL("./relaxed-decoding.wasm", import.meta.url),
    threads: () => new URL("./threads-decoding.wasm", import.meta.url),
  },
  families: {
    simd: () => new URL("./simd-families.wasm", import.meta.url),
    "simd-threads": () => new URL("./simd-threads-families.wasm", import.meta.url),
    relaxed: () => new URL("./relaxed-families.wasm", import.meta.url),
    threads: () => new URL("./threads-families.wasm", import.meta.url),
  },
} satisfies Record<string, ChunkUrls>;
