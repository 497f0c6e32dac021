// Makes dist/ of the TypeScript and of what build-wasm generated.

import { execFileSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { buildSync } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
rmSync("dist", { recursive: true, force: true });
const settings = { bundle: true, target: "es2022", external: ["node:*"], minifySyntax: true, minifyWhitespace: true };
// The entry points share one chunk, and so one runtime. It lies beside the wasm files, which it finds by its own URL.
buildSync({
  ...settings,
  entryPoints: ["src/index.ts", "src/node.ts", "src/diagnostics.ts"],
  outdir: "dist",
  splitting: true,
  format: "esm",
});
buildSync({
  ...settings,
  entryPoints: ["src/node.ts"],
  outfile: "dist/node.cjs",
  format: "cjs",
  define: { "import.meta.url": "undefined" },
});
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc", "-p", "tsconfig.types.json"], { stdio: "inherit" });
const CHUNKS = ["cpu", "rare", "ops", "webgpu", "training", "decoding", "families", "diagnostics"];
const chunksOf = (build) => [build, ...CHUNKS.map((chunk) => `${build}-${chunk}`)];
const engines = ["simd", "simd-threads", "relaxed", "threads"].flatMap(chunksOf);
for (const name of [...engines, "tensorflow", "linalg", "tasks", "decoders"])
  copyFileSync(`src/generated/${name}.wasm`, `dist/${name}.wasm`);
for (const name of ["LICENSE-MIT", "LICENSE-APACHE"]) copyFileSync(`../${name}`, `dist/${name}`);
