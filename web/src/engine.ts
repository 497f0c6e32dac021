// The one wasm instance: starting it, and what happens if it traps.

import { fetchModule, chooseBuild, instantiate, type BuildName, type Wasm } from "./builds.js";
import { noMore, settings } from "./checks.js";
import { causeOf, invalid, shown, TensorweftError, type ErrorKind } from "./errors.js";
import { factorise } from "./factorise.js";
import { hubSettings } from "./hub.js";
import { filterLogits } from "./logits-filters.js";
import { resolveUrl } from "./sources.js";
import { startHelpers } from "./threads.js";
import { wakeAll } from "./waking.js";

const DEFAULT_THREADS = 8;
const MAX_THREADS = 64;

/** How the runtime starts. */
export interface Configuration {
  /** CPU threads on a cross-origin-isolated page. The default is one for each core, up to 8. */
  threads?: number;
  /** Where the package's `.wasm` files are served, if that is not where a bundler or the package puts them. */
  wasmFolder?: string | URL;
  /** The Hugging Face hub, or a mirror of it. In Node it is by default `HF_ENDPOINT`, if that is set. */
  hubUrl?: string | URL;
  /** For a private or gated model on the hub. In Node it is by default `HF_TOKEN`. */
  hubToken?: string;
}

/** What is alive now. Bytes include the caches that make later runs fast, which have caps. */
export interface MemoryUse {
  /** Tensors that have been neither disposed of nor collected. */
  readonly tensors: number;
  /** In use within the wasm memory. That memory never shrinks, but what is freed is used again. */
  readonly cpuBytes: number;
  /** In the buffers that WebGPU has been asked for. */
  readonly gpuBytes: number;
  /** Of models' files, in JavaScript's buffers. A program that is compiled later may need to read a weight again. */
  readonly fileBytes: number;
}

/** @internal */
export interface Engine {
  wasm: Wasm;
  memory: WebAssembly.Memory;
  /** What a further chunk imports. */
  exports: WebAssembly.ModuleImports;
  build: BuildName;
  threads: number;
  /** Why there are fewer threads than were wanted. */
  alone: string | undefined;
}

let wantedThreads: number | undefined;
let wasmFolder: URL | undefined;
let starting: Promise<Engine> | undefined;
let running: Engine | undefined;
let crash: TensorweftError | undefined;
const queued: ((wasm: Wasm) => void)[] = [];

/** Changes how the runtime starts. It is rarely needed, and must come before anything that is awaited. */
export function configure(configuration: Configuration, ...extra: []): void {
  noMore("configure", extra);
  if (starting) throw invalid("configure was called after the runtime started", "call it before any other function");
  const known = ["threads", "wasmFolder", "hubUrl", "hubToken"] as const;
  const { threads = wantedThreads, wasmFolder: folder, hubUrl, hubToken } = settings("configure", configuration, known);
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1 && threads <= MAX_THREADS)) {
    throw invalid(`threads is ${shown(threads)}`, `give a whole number from 1 to ${MAX_THREADS}`);
  }
  wantedThreads = threads;
  if (hubUrl !== undefined) hubSettings.url = resolveUrl(hubUrl).href;
  if (hubToken !== undefined) hubSettings.token = hubToken;
  if (folder !== undefined) wasmFolder = resolveUrl(String(folder).replace(/\/?$/, "/"));
}

/** @internal There is no getter for the folder, since webpack's minifier turns one that is never set into broken code. */
export function fetchConfigured(name: string, url: () => URL): Promise<WebAssembly.Module> {
  return fetchModule(name, url, wasmFolder);
}

/** Fetches and starts the runtime. Every function that returns a promise does so too, when it is first needed. */
export async function ready(...extra: []): Promise<void> {
  noMore("ready", extra);
  await engine();
}

/** Counts what is alive, to find a leak by. */
export function memory(...extra: []): MemoryUse {
  noMore("memory", extra);
  if (!running) return { tensors: 0, cpuBytes: 0, gpuBytes: 0, fileBytes: 0 };
  return guard((wasm) => ({
    tensors: wasm.live_tensors(),
    cpuBytes: wasm.cpu_bytes(),
    gpuBytes: wasm.gpu_bytes(),
    fileBytes: wasm.file_bytes(),
  }));
}

/** @internal A start that failed is tried again by the next call. */
export function engine(): Promise<Engine> {
  starting ??= start().catch((error: unknown) => {
    starting = undefined;
    throw error;
  });
  return starting;
}

/** @internal It is known before the runtime has started. */
export function chosenBuild(): ReturnType<typeof chooseBuild> & { wanted: number } {
  const cores = typeof navigator === "undefined" ? 1 : navigator.hardwareConcurrency || 1;
  const wanted = wantedThreads ?? Math.min(cores, DEFAULT_THREADS);
  return { ...chooseBuild(wanted), wanted };
}

async function start(): Promise<Engine> {
  const { name, alone, wanted } = chosenBuild();
  const instance = await instantiate(name, wasmFolder);
  const { wasm, memory, exports } = instance;
  wasm.start({
    wake: wakeAll,
    notice: (text: string) => {
      console.warn(`tensorweft: ${text}`);
    },
    error: (kind: ErrorKind, message: string, help?: string) => new TensorweftError(kind, message, help),
    factorise,
    filterLogits,
  });
  const threads = 1 + (name === "threads" ? await startHelpers(instance, wanted - 1) : 0);
  const refused =
    name === "threads" && threads < wanted ? "helper threads did not start; they need Workers from blob: URLs" : alone;
  running = { wasm, memory, exports, build: name, threads, alone: refused };
  for (const work of queued.splice(0)) work(wasm);
  return running;
}

/** @internal */
export function isRunning(): boolean {
  return running !== undefined;
}

/** @internal Does `work` now, or else in order as soon as the runtime has started; it must then not throw. */
export function whenRunning(work: () => void): void {
  if (running) work();
  else queued.push(work);
}

/** @internal Calls into wasm. Anything thrown but our own errors has cut Rust code short, and ends the runtime. */
export function guard<T>(call: (wasm: Wasm) => T): T {
  if (crash) throw crash;
  if (!running) throw invalid("the runtime has not started", "await ready() first");
  try {
    return call(running.wasm);
  } catch (error) {
    if (error instanceof TensorweftError) throw error;
    const help = "reload the page or the Worker; unless memory ran out, this is a fault in Tensorweft";
    crash = new TensorweftError("crashed", `the runtime stopped: ${causeOf(error)}`, help, error);
    wakeAll();
    throw crash;
  }
}

/** @internal */
export function free(handle: { free(): void } | undefined): void {
  if (!crash) handle?.free();
}
