// Picks the one wasm build that suits this JavaScript engine, and fetches it.

import { TensorweftError } from "./errors.js";
// Imported statically, since bundlers that make a Worker into one script refuse a dynamic import.
import * as alone from "./generated/relaxed.js";
import * as shared from "./generated/threads.js";
import { platform } from "./platform.js";
import { withModule } from "./wasm-files.js";

export type Wasm = typeof alone;
export type BuildName = "simd" | "simd-threads" | "relaxed" | "threads";

// Each URL is written out in the one form that bundlers recognise.
const BUILDS = {
  simd: { bindings: alone, url: (): URL => new URL("./simd.wasm", import.meta.url) },
  "simd-threads": { bindings: shared, url: (): URL => new URL("./simd-threads.wasm", import.meta.url) },
  relaxed: { bindings: alone, url: (): URL => new URL("./relaxed.wasm", import.meta.url) },
  threads: { bindings: shared, url: (): URL => new URL("./threads.wasm", import.meta.url) },
};

const ZERO_VECTOR = [0x41, 0, 0xfd, 0x0f];
const RELAXED_MADD = [...ZERO_VECTOR, ...ZERO_VECTOR, ...ZERO_VECTOR, 0xfd, 0x85, 0x02];

/** Whether a function that makes a vector with `code` is valid here. */
function understands(code: number[]): boolean {
  const upToCode = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, 1, 5, 1, 0x60, 0, 1, 0x7b, 3, 2, 1, 0];
  return WebAssembly.validate(
    Uint8Array.from([...upToCode, 10, code.length + 4, 1, code.length + 2, 0, ...code, 0x0b]),
  );
}

/** The best build, and why it has no threads if it has none. */
export function chooseBuild(wantedThreads: number): { name: BuildName; alone?: string } {
  if (typeof WebAssembly === "undefined" || !understands(ZERO_VECTOR)) {
    throw new TensorweftError("unsupported", "this JavaScript engine has no wasm SIMD", "update the browser or Node");
  }
  const [name, threaded] = understands(RELAXED_MADD)
    ? (["relaxed", "threads"] as const)
    : (["simd", "simd-threads"] as const);
  if (!platform.startThread) {
    if (typeof Worker === "undefined") return { name, alone: "threads need Web Workers" };
    if (!globalThis.crossOriginIsolated) return { name, alone: "threads need a cross-origin-isolated page" };
  }
  return { name: wantedThreads > 1 ? threaded : name };
}

export interface Instance {
  wasm: Wasm;
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  exports: WebAssembly.ModuleImports;
}

export async function instantiate(name: BuildName, folder: URL | undefined): Promise<Instance> {
  const { bindings, url } = BUILDS[name];
  return withModule(name, url, folder, async (module) => {
    const exports = await bindings.default({ module_or_path: module });
    return {
      wasm: bindings as unknown as Wasm,
      module,
      memory: exports.memory,
      exports: exports as unknown as WebAssembly.ModuleImports,
    };
  });
}
