// Finds, fetches and compiles the package's wasm files.

import { causeOf, TensorweftError } from "./errors.js";
import { platform } from "./platform.js";

/** `url` is where a bundler has put the file, and `folder` where the user has. */
function locate(name: string, url: () => URL, folder: URL | undefined): URL {
  if (folder) return new URL(`${name}.wasm`, folder);
  return platform.locate?.(`${name}.wasm`, url) ?? outOfViteCache(url());
}

/** Before version 8, Vite's dev server moves a package's scripts into its cache and leaves their assets behind. */
function outOfViteCache(url: URL): URL {
  const moved = url.href.replace("/node_modules/.vite/deps/", "/node_modules/tensorweft/dist/");
  return moved === url.href ? url : new URL(moved);
}

function unstartable(location: URL, error: unknown): TensorweftError {
  const help = "serve the package's .wasm files beside its script, or name their folder with configure({ wasmFolder })";
  return new TensorweftError("io", `cannot start ${location.href}: ${causeOf(error)}`, help, error);
}

export async function withModule<T>(
  name: string,
  url: () => URL,
  folder: URL | undefined,
  use: (module: WebAssembly.Module) => Promise<T>,
): Promise<T> {
  const location = locate(name, url, folder);
  try {
    return await use(await compile(location));
  } catch (error) {
    throw unstartable(location, error);
  }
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

/** Whether {@link compileNow} works here. */
export function canFetchNow(): boolean {
  return typeof XMLHttpRequest !== "undefined";
}

/** It blocks the thread. A page may ask for such an answer only as text, of which this charset keeps each byte. */
export function compileNow(name: string, url: () => URL, folder: URL | undefined): WebAssembly.Module {
  const location = locate(name, url, folder);
  try {
    const request = new XMLHttpRequest();
    request.open("GET", location, false);
    request.overrideMimeType("text/plain; charset=x-user-defined");
    request.send();
    if (request.status >= 300) throw new Error(`the server answered ${request.status}`);
    const text = request.responseText;
    return new WebAssembly.Module(new Uint8Array(text.length).map((_, at) => text.charCodeAt(at)));
  } catch (error) {
    throw unstartable(location, error);
  }
}
