// The tarball, installed outside the workspace, works under each tool with no configuration.

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, homedir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";

import { build } from "esbuild";

import { createProject, pack, run, withServer } from "./projects.js";
import { assertOutputs, cases, FIXTURES, ISOLATED, noChromium, notFullTier, WEB, withPage } from "./support.js";

const VITES = ["vite@8.4.5", "vite@7.3.8"];
const WEBPACK = ["webpack@5.114.2", "webpack-cli@7.3.3"];
const NEXT = ["next@16.5.3", "react@19.3.1", "react-dom@19.3.1"];

const CASE = 1;
const input = cases("layer").cases[CASE].inputs.x;
const BY_URL = { source: "/layer/model.onnx", input };
const BY_PATH = { source: "public/layer/model.onnx", input };
const QUICK = { skip: noChromium };
const FULL = { skip: notFullTier || noChromium };

async function createApp(name, packages) {
  const app = await createProject(["test/apps/common", `test/apps/${name}`], packages);
  cpSync(`${FIXTURES}layer`, join(app, "public/layer"), { recursive: true });
  return app;
}

/** Runs the model from `page` at `url`, on the main thread and then, after a new visit, in a Worker. */
async function checkPage(page, url, { threads }) {
  page.setDefaultTimeout(120_000);
  const requested = [];
  page.on("request", (request) => requested.push(new URL(request.url())));
  for (const place of ["main", "worker"]) {
    requested.length = 0;
    await page.goto(url);
    await page.waitForFunction(() => globalThis.runners);
    const { device, outputs } = await page.evaluate(([name, job]) => globalThis.runners[name](job), [place, BY_URL]);
    assertOutputs("layer", CASE, outputs);
    assert.equal(device.limits.threads > 1, threads, `${place}: ${device.name}; ${device.reason}`);
    const wasm = requested.filter(({ pathname }) => pathname.endsWith(".wasm"));
    assert.ok(wasm.length <= 4, `${place} downloaded: ${wasm.join(", ")}`);
    assert.deepEqual(requested.filter(({ origin }) => origin !== url).map(String), []);
  }
}

function checkServer(url) {
  return withPage({}, (page) => checkPage(page, url, { threads: false }));
}

async function checkFolder(t, app, folder) {
  const folders = { "/layer": join(app, "public/layer"), "": join(app, folder) };
  const check = (headers, threads) =>
    withPage({ folders, headers }, (page, { url }) => checkPage(page, url, { threads }));
  await t.test("with no special headers", () => check({}, false));
  const skip = availableParallelism() < 2 && "one core gets no threads";
  await t.test("with threads, when cross-origin isolated", { skip }, () => check(ISOLATED, true));
}

test("the tarball holds the code, types and licences, and nothing of this machine", async () => {
  const { files } = await pack();
  const needed = [
    "index.js",
    "node.js",
    "node.cjs",
    "simd-threads-cpu.wasm",
    "index.d.ts",
    "simd.wasm",
    "relaxed.wasm",
    "threads.wasm",
    "relaxed-webgpu.wasm",
    "tensorflow.wasm",
    "linalg.wasm",
    "tasks.wasm",
    "decoders.wasm",
    "relaxed-decoding.wasm",
    "LICENSE-MIT",
    "LICENSE-APACHE",
  ];
  for (const name of needed) assert.ok(files.includes(`dist/${name}`), `dist/${name} is missing`);
  const expected = /^(package\.json|README\.md|dist\/([\w-]+\.(c?js|d\.ts|wasm)|LICENSE-\w+))$/;
  assert.deepEqual(
    files.filter((file) => !expected.test(file)),
    [],
  );

  const installed = join(await createProject([]), "node_modules/tensorweft");
  const places = [resolve(WEB, ".."), homedir(), process.env.CARGO_HOME].filter((place) => place?.length > 1);
  for (const file of files) {
    const text = readFileSync(join(installed, file), "latin1");
    for (const trace of [...places.map((place) => `${place}/`), "/.cargo/", "/.rustup/"]) {
      const at = text.indexOf(trace);
      assert.equal(at, -1, `${file} holds ${text.slice(at, at + 100)}`);
    }
  }
  const { dependencies = {}, scripts = {} } = JSON.parse(readFileSync(join(installed, "package.json"), "utf8"));
  assert.deepEqual([...Object.keys(dependencies), ...Object.keys(scripts).filter((name) => /install$/.test(name))], []);
});

test("Node runs a model, and then exits by itself", async () => {
  const printed = await run(await createApp("node"), [process.execPath, "main.js", JSON.stringify(BY_PATH)]);
  assertOutputs("layer", CASE, JSON.parse(printed).outputs);
});

test("a server has threads, whether the package is required, imported or bundled", async () => {
  const app = await createApp("node");
  const program = (head) => `${head}
    weft.configure({ threads: 2 });
    weft.load(${JSON.stringify(BY_PATH.source)}).then(async (model) => {
      const outputs = await model.run({ x: weft.tensor(${JSON.stringify(input.data)}, ${JSON.stringify(input.shape)}) });
      const read = async (y) => ({ shape: y.shape, data: [...(await y.data())] });
      console.log(JSON.stringify([model.device.limits, await Promise.all(Object.values(outputs).map(read))]));
    });`;
  writeFileSync(join(app, "required.cjs"), program('const weft = require("tensorweft");'));
  writeFileSync(join(app, "imported.mjs"), program('import * as weft from "tensorweft";'));
  const bundles = { "out/a.cjs": "imported.mjs", "out/b.mjs": "imported.mjs", "out/c.cjs": "required.cjs" };
  for (const [out, source] of Object.entries(bundles)) {
    const settings = { platform: "node", format: out.endsWith(".cjs") ? "cjs" : "esm", logLevel: "error" };
    await build({ ...settings, bundle: true, entryPoints: [join(app, source)], outfile: join(app, out) });
  }
  for (const script of ["required.cjs", "imported.mjs", ...Object.keys(bundles)]) {
    const [limits, outputs] = JSON.parse(await run(app, [process.execPath, script]));
    assert.deepEqual(limits, { threads: 2 }, script);
    assertOutputs("layer", CASE, outputs);
  }
});

test("the README's example runs as it is written", async () => {
  const app = await createProject([]);
  const [, example] = /^```js\n(.*?)^```/ms.exec(readFileSync(`${WEB}../README.md`, "utf8"));
  writeFileSync(join(app, "main.mjs"), example);
  cpSync(`${FIXTURES}readme/resnet50.onnx`, join(app, "resnet50.onnx"));
  assert.equal(await run(app, [process.execPath, "main.mjs"]), `${cases("readme").class}\n`);
});

test("Node runs the real MiniLM", async () => {
  const job = { source: `${FIXTURES}minilm/model.onnx`, inputs: cases("minilm").cases[0].inputs };
  const printed = await run(await createApp("node"), [process.execPath, "main.js", JSON.stringify(job)]);
  assertOutputs("minilm", 0, JSON.parse(printed).outputs);
});

test("strict TypeScript accepts the types, and `using` frees the tensors", async () => {
  const app = await createApp("typescript");
  const tsc = [process.execPath, `${WEB}node_modules/typescript/bin/tsc`];
  await run(app, tsc);
  const found = JSON.parse(await run(app, [process.execPath, "main.js", JSON.stringify(BY_PATH)]));
  assertOutputs("layer", CASE, found.outputs);
  assert.ok(found.tensorsDuring > 0);
  assert.equal(found.tensorsAfter, 0);
});

test("a plain module script", QUICK, async (t) => checkFolder(t, await createApp("plain"), "."));

for (const version of VITES) {
  test(version, FULL, async (t) => {
    const app = await createApp("vite", [version]);
    const vite = "node_modules/.bin/vite";
    await t.test("dev", () => withServer(app, [vite, "--host", "127.0.0.1"], checkServer));
    await t.test("build", async (t) => {
      await run(app, [vite, "build"]);
      await checkFolder(t, app, "dist");
    });
  });
}

test(WEBPACK[0], FULL, async (t) => {
  const app = await createApp("webpack", WEBPACK);
  await run(app, ["node_modules/.bin/webpack", "--mode", "production"]);
  cpSync(join(app, "index.html"), join(app, "dist/index.html"));
  await checkFolder(t, app, "dist");
});

test(NEXT[0], FULL, async (t) => {
  const app = await createApp("next", NEXT);
  const next = "node_modules/.bin/next";
  for (const bundler of ["turbopack", "webpack"]) {
    await t.test(bundler, async (t) => {
      await run(app, [next, "build", `--${bundler}`]);
      await withServer(app, [next, "start", "--hostname", "127.0.0.1", "--port", "0"], async (url) => {
        await t.test("a client component", () => checkServer(url));
        await t.test("a route handler", async () => {
          const response = await fetch(`${url}/run`, { method: "POST", body: JSON.stringify(BY_PATH) });
          const { error, outputs } = await response.json();
          assert.equal(error, undefined);
          assertOutputs("layer", CASE, outputs);
        });
      });
    });
  }
});
