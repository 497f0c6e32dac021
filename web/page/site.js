// Builds the page into static files, and serves such files on the loopback address.

import { once } from "node:events";
import { cpSync, existsSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";
import sirv from "sirv";

const WEB = fileURLToPath(new URL("..", import.meta.url));
/** These are copied, not bundled, so that the page runs the very files that npm would install. */
const COPIED_MODULES = {
  tensorweft: "./tensorweft/index.js",
  "tensorweft/diagnostics": "./tensorweft/diagnostics.js",
  "onnxruntime-web/wasm": "./onnxruntime/ort.wasm.min.js",
  "onnxruntime-web/webgpu": "./onnxruntime/ort.webgpu.min.js",
};
const ONNXRUNTIME_FILES = [
  "ort.wasm.min.mjs",
  "ort.webgpu.min.mjs",
  "ort-wasm-simd-threaded.mjs",
  "ort-wasm-simd-threaded.wasm",
  "ort-wasm-simd-threaded.asyncify.mjs",
  "ort-wasm-simd-threaded.asyncify.wasm",
];
const ISOLATION = { "cross-origin-opener-policy": "same-origin", "cross-origin-embedder-policy": "require-corp" };

const copiedModules = {
  name: "copied modules",
  setup: ({ onResolve }) =>
    onResolve({ filter: /^(tensorweft|onnxruntime-web)/ }, ({ path }) => ({
      path: COPIED_MODULES[path],
      external: true,
    })),
};

/** Replaces `folder` with the page. */
export async function buildSite(folder) {
  if (!existsSync(`${WEB}dist/diagnostics.js`))
    throw new Error("the package is not built; run `npm run build` in web/");
  rmSync(folder, { recursive: true, force: true });
  const { version } = JSON.parse(readFileSync(`${WEB}package.json`, "utf8"));
  await build({
    absWorkingDir: `${WEB}page`,
    entryPoints: { main: "src/ui/main.ts", worker: "src/worker/main.ts", style: "style.css" },
    outdir: folder,
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    define: { WEFT_VERSION: JSON.stringify(version) },
    plugins: [copiedModules],
  });
  for (const name of ["index.html", "icon.svg"]) cpSync(`${WEB}page/${name}`, join(folder, name));
  cpSync(`${WEB}dist`, join(folder, "tensorweft"), { recursive: true, filter: (path) => !path.endsWith(".d.ts") });
  for (const name of ONNXRUNTIME_FILES) {
    // Not every host knows that .mjs is JavaScript, and browsers refuse a module of another type.
    cpSync(`${WEB}node_modules/onnxruntime-web/dist/${name}`, join(folder, "onnxruntime", name.replace(".mjs", ".js")));
  }
}

/** Port 0 is any that is free. Only an isolated page gets threads. */
export async function serveSite(folder, { port = 0, isolated = true } = {}) {
  const files = sirv(folder, { dev: true, etag: true });
  const server = createServer((request, response) => {
    if (isolated) response.setHeaders(new Headers(ISOLATION));
    files(request, response);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}/`, close: () => server.close().closeAllConnections() };
}
