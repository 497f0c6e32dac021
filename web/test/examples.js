// Serves an example app at /app.html. esbuild stands in for Vite, which takes an install.

import { readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";

import { build } from "esbuild";

import { WEB } from "./support.js";

/** The options of `serve`. Each script keeps its source's name, by which the app asks for it. */
export async function servingExample(name, model) {
  const example = `${WEB}examples/${name}`;
  const entries = readdirSync(`${example}/src`).filter((file) => ["main.ts", "worker.ts"].includes(file));
  const setup = (on) => on.onResolve({ filter: /^tensorweft$/ }, () => ({ path: "/dist/index.js", external: true }));
  const { outputFiles } = await build({
    entryPoints: entries.map((file) => `${example}/src/${file}`),
    outdir: "src",
    write: false,
    bundle: true,
    format: "esm",
    define: { "import.meta.env.VITE_MODEL": JSON.stringify(model) },
    plugins: [{ name: "package", setup }],
  });
  const sending = (text) => (_, response) => response.writeHead(200, { "content-type": "text/javascript" }).end(text);
  const routes = Object.fromEntries(
    outputFiles.map(({ path, text }) => [`/src/${basename(path, ".js")}.ts`, sending(text)]),
  );
  routes["/app.html"] = (_, response) =>
    response.writeHead(200, { "content-type": "text/html" }).end(readFileSync(`${example}/index.html`));
  routes["/offline.js"] = sending(readFileSync(`${example}/public/offline.js`));
  return { routes, folders: { "/src": `${example}/src` } };
}
