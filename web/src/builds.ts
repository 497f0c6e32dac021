// Picks the one wasm build that suits this JavaScript engine, and fetches it.

import { causeOf, TensorweftError } from "./errors.js";
import { platform } from "./platform.js";
// Imported statically, since bundlers that make a Worker into one script refuse a dynamic import.
import * as relaxed from "./generated/relaxed.js";
import * as simd from "./generated/simd.js";
import * as threads from "./generated/threads.js";

export type Wasm = typeof simd;
export type BuildName = "simd" | "relaxed" | "threads";

// Each URL is written out in the one form that bundlers recognise.
const BUILDS = {
  simd: { bindings: simd, url: (): URL => new URL("./simd.wasm", import.meta.url) },
  relaxed: { bindings: relaxed, url: (): URL => new URL("./relaxed.wasm", import.meta.url) },
  threads: { bindings: threads, url: (): URL => new URL("./threads.wasm", import.meta.url) },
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
  if (!understands(RELAXED_MADD)) return { name: "simd", alone: "threads need relaxed SIMD" };
  if (typeof Worker === "undefined") return { name: "relaxed", alone: "threads need Web Workers" };
  if (!globalThis.crossOriginIsolated) return { name: "relaxed", alone: "threads need a cross-origin-isolated page" };
  return { name: wantedThreads > 1 ? "threads" : "relaxed" };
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

/** One of the package's wasm files. `url` is where a bundler has put it, and `folder` where the user has. */
export function fetchModule(name: string, url: () => URL, folder: URL | undefined): Promise<WebAssembly.Module> {
  return withModule(name, url, folder, (module) => Promise.resolve(module));
}

async function withModule<T>(
  name: string,
  url: () => URL,
  folder: URL | undefined,
  use: (module: WebAssembly.Module) => Promise<T>,
): Promise<T> {
  // In a server's bundle, Next.js's webpack gives the path that a browser would ask for, which Node cannot read.
  const base = folder ?? (url().protocol === "file:" ? undefined : platform.entryUrl);
  const location = base ? new URL(`${name}.wasm`, base) : outOfViteCache(url());
  try {
    return await use(await compile(location));
  } catch (error) {
    const help =
      "serve the package's .wasm files beside its script, or name their folder with configure({ wasmFolder })";
    throw new TensorweftError("io", `cannot start ${location.href}: ${causeOf(error)}`, help, error);
  }
}

/** Before version 8, Vite's dev server moves a package's scripts into its cache and leaves their assets behind. */
function outOfViteCache(url: URL): URL {
  const moved = url.href.replace("/node_modules/.vite/deps/", "/node_modules/tensorweft/dist/");
  return moved === url.href ? url : new URL(moved);
}

async function compile(url: URL): Promise<WebAssembly.Module> {
  if (url.protocol === "file:" && platform.readFile) return WebAssembly.compile(await platform.readFile(url));
  const response = await fetch(url.href);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const type = response.headers.get("content-type");
  if (type?.startsWith("text/html")) throw new Error("the server answered with a web page");
  // Only streaming lets the browser cache the machine code, and it insists on this type.
  if (type === "application/wasm") return WebAssembly.compileStreaming(response);
  return WebAssembly.compile(await response.arrayBuffer());
}
