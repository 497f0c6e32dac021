// Makes dist/ of the TypeScript and of what build-wasm generated.

import { execFileSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { buildSync } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
rmSync("dist", { recursive: true, force: true });
// The entry points share one chunk, and so one runtime. It lies beside the wasm files, which it finds by its own URL.
buildSync({
  entryPoints: ["src/index.ts", "src/node.ts", "src/diagnostics.ts"],
  outdir: "dist",
  bundle: true,
  splitting: true,
  format: "esm",
  target: "es2022",
  external: ["node:*"],
  minifySyntax: true,
  minifyWhitespace: true,
});
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc", "-p", "tsconfig.types.json"], { stdio: "inherit" });
const chunksOf = (build) => [
  build,
  ...["webgpu", "training", "decoding", "families", "diagnostics"].map((chunk) => `${build}-${chunk}`),
];
for (const name of [...["simd", "relaxed", "threads"].flatMap(chunksOf), "tensorflow", "linalg", "tasks", "decoders"])
  copyFileSync(`src/generated/${name}.wasm`, `dist/${name}.wasm`);
for (const name of ["LICENSE-MIT", "LICENSE-APACHE"]) copyFileSync(`../${name}`, `dist/${name}`);
