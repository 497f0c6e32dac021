// The entry point for Node, Bun and Deno.

import { existsSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { env } from "node:process";
import { setImmediate } from "node:timers";
import { pathToFileURL } from "node:url";
import { Worker } from "node:worker_threads";

import { platform } from "./platform.js";

// A CommonJS bundle has no import.meta.
const script = new URL(import.meta.url ?? pathToFileURL(__filename));

/** A server's bundler may leave the wasm files behind, or give the path that a browser would ask for. */
function* places(name: string, bundled: () => URL): Generator<URL> {
  if (import.meta.url) yield bundled();
  yield new URL(name, script);
  for (let folder = new URL(".", script); ; folder = new URL("..", folder)) {
    yield new URL(`node_modules/tensorweft/dist/${name}`, folder);
    if (new URL("..", folder).href === folder.href) return;
  }
}

platform.locate = (name, bundled) =>
  [...places(name, bundled)].find((url) => url.protocol === "file:" && existsSync(url)) ?? new URL(name, script);
platform.fileUrl = (path) => pathToFileURL(path);
platform.readFile = (url) => readFile(url);
platform.fileSize = async (url) => {
  const found = await stat(url).catch(() => undefined);
  return found?.isFile() ? found.size : undefined;
};
platform.isFolder = async (url) => (await stat(url).catch(() => undefined))?.isDirectory() ?? false;
platform.environment = env;
platform.defer = setImmediate;
platform.cores = availableParallelism();
platform.startThread = (code, data, ports, hear, fail) => {
  const module = `import { parentPort as port } from "node:worker_threads";
    port.once("message", (data) => (${code})(data, (answer) => port.postMessage(answer)));`;
  const worker = new Worker(new URL(`data:text/javascript,${encodeURIComponent(module)}`), { execArgv: [] });
  worker.on("error", fail).once("message", (answer) => {
    worker.unref();
    hear(answer);
  });
  worker.postMessage(data, ports as never);
  return { terminate: () => void worker.terminate() };
};

export * from "./index.js";
