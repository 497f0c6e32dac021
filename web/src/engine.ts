// The one wasm instance: starting it, and what happens if it traps.

import { chooseBuild, instantiate, type BuildName, type Wasm } from "./builds.js";
import { noMore, settings } from "./checks.js";
import { CHUNK_URLS } from "./chunk-urls.js";
import { linkFetched, linkNumbered, linkOps } from "./chunks.js";
import { causeOf, invalid, shown, TensorweftError, type ErrorKind } from "./errors.js";
import { factorise } from "./factorise.js";
import { hubSettings } from "./hub.js";
import { filterLogits } from "./logits-filters.js";
import { platform } from "./platform.js";
import { resolveUrl } from "./sources.js";
import { startHelpers } from "./threads.js";
import { wakeAll } from "./waking.js";
import { canFetchNow, compileNow, withModule } from "./wasm-files.js";

const DEFAULT_THREADS = 8;
const MAX_THREADS = 64;

/** How the runtime starts. */
export interface Configuration {
  /** CPU threads, on a server or a cross-origin-isolated page. The default is one for each core, up to 8. */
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
const queued: (() => void)[] = [];
/** Links the chunk that the queue waits for. */
let awaited: (() => Promise<void>) | undefined;
/** The calls into wasm that are under way. */
let depth = 0;
const modules = new Map<string, Promise<WebAssembly.Module>>();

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
  const fetched = modules.get(name) ?? withModule(name, url, wasmFolder, (module) => Promise.resolve(module));
  modules.set(name, fetched);
  fetched.catch(() => modules.delete(name));
  return fetched;
}

/** @internal */
export function fetchConfiguredNow(name: string, url: () => URL): WebAssembly.Module {
  return compileNow(name, url, wasmFolder);
}

/**
 * Fetches and starts the runtime, with the ops of tensors. From then on an op knows its shape, or throws, at once. Every
 * function that returns a promise fetches what it needs by itself.
 */
export async function ready(...extra: []): Promise<void> {
  noMore("ready", extra);
  await linkOps();
  catchUp();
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
  if (starting) return starting;
  starting = start().catch((error: unknown) => {
    starting = undefined;
    throw error;
  });
  release();
  return starting;
}

/** @internal */
export function started(): Engine {
  if (!running) throw invalid("the runtime has not started", "await ready() first");
  return running;
}

/** @internal It is known before the runtime has started. */
export function chosenBuild(): ReturnType<typeof chooseBuild> & { wanted: number } {
  const cores = platform.cores ?? (typeof navigator === "undefined" ? 1 : navigator.hardwareConcurrency || 1);
  const wanted = wantedThreads ?? Math.min(cores, DEFAULT_THREADS);
  return { ...chooseBuild(wanted), wanted };
}

async function start(): Promise<Engine> {
  const { name, alone, wanted } = chosenBuild();
  const chunk = (each: keyof typeof CHUNK_URLS): Promise<WebAssembly.Module> =>
    fetchConfigured(`${name}-${each}`, CHUNK_URLS[each][name]);
  const hasHelpers = name.endsWith("threads");
  // Helpers take the kernels as they start. Where a chunk cannot be fetched in the middle of a call, all come now.
  const first = !canFetchNow() ? (["cpu", "rare", "ops"] as const) : hasHelpers ? (["cpu"] as const) : [];
  const fetching = Promise.all(first.map(chunk));
  // If both fail, the main module's error is the one to show.
  fetching.catch(() => undefined);
  const instance = await instantiate(name, wasmFolder);
  const chunks = await fetching;
  const { wasm, memory, exports } = instance;
  wasm.start({
    wake: wakeAll,
    notice: (text: string) => {
      console.warn(`tensorweft: ${text}`);
    },
    error: (kind: ErrorKind, message: string, help?: string) => new TensorweftError(kind, message, help),
    factorise,
    filterLogits,
    linkNow: linkNumbered,
  });
  await Promise.all(first.map((each, at) => linkFetched(each, chunks[at]!, exports)));
  const threads = 1 + (hasHelpers ? await startHelpers(instance, chunks[0]!, wanted - 1) : 0);
  const refused =
    hasHelpers && threads < wanted ? "helper threads did not start; they need Workers from blob: URLs" : alone;
  running = { wasm, memory, exports, build: name, threads, alone: refused };
  if (!awaited) catchUp();
  return running;
}

/** @internal */
export function hasStarted(): boolean {
  return running !== undefined;
}

/** @internal Whether {@link whenRunning} does its work now. */
export function isRunning(): boolean {
  return running !== undefined && awaited === undefined;
}

/** @internal Does `work` now, or else in order as soon as the runtime can; it must then not throw. */
export function whenRunning(work: () => void): void {
  if (isRunning()) work();
  else queued.push(work);
}

/** @internal Makes work wait in line until `link` has ended, unless a call into wasm is under way, which cannot wait. */
export function holdFor(link: () => Promise<void>): void {
  if (awaited || depth > 0) return;
  awaited = link;
  if (starting) release();
}

/** If the chunk does not come, the first op that needs it tries again, and fails. */
function release(): void {
  awaited?.().then(catchUp, catchUp);
}

function catchUp(): void {
  if (!running) return;
  awaited = undefined;
  for (const work of queued.splice(0)) work();
}

/** @internal Calls into wasm, after all that waits in line. */
export function guard<T>(call: (wasm: Wasm) => T): T {
  if (awaited) catchUp();
  return guardAside(call);
}

/** @internal For a call that may pass that line. Anything thrown but our own errors has cut Rust code short, and ends the runtime. */
export function guardAside<T>(call: (wasm: Wasm) => T): T {
  if (crash) throw crash;
  const { wasm } = started();
  depth++;
  try {
    return call(wasm);
  } catch (error) {
    if (error instanceof TensorweftError) throw error;
    throw stop(error);
  } finally {
    depth--;
  }
}

/** @internal */
export function stop(error: unknown): TensorweftError {
  const help = "reload the page or the Worker; unless memory ran out, this is a fault in Tensorweft";
  crash = new TensorweftError("crashed", `the runtime stopped: ${causeOf(error)}`, help, error);
  wakeAll();
  return crash;
}

/** @internal */
export function free(handle: { free(): void } | undefined): void {
  whenRunning(() => crash ?? handle?.free());
}
