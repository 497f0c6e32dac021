// The package in Chromium, on the CPU.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { assertOutputs, FIXTURES, ISOLATED, noChromium, notFullTier, WEB, withPage } from "./support.js";

const skip = noChromium;
const folders = { "/test": `${WEB}test` };
const wasmFiles = (server) => server.requests.filter((path) => path.endsWith(".wasm")).sort();

async function runFixture(page, name) {
  const { device, results } = await page.evaluate(
    async (name) => (await import("/test/in-page.js")).runFixture(name),
    name,
  );
  results.forEach((found, number) => assertOutputs(name, number, found));
  return device;
}

function failedCases(page) {
  return page.evaluate(async () => {
    const { families, checkCase } = await import("/dist/diagnostics.js");
    const outcomes = [];
    for (const { name, count } of await families("cpu")) {
      for (let number = 0; number < count; number++) outcomes.push(await checkCase("cpu", name, number));
    }
    return outcomes.length ? outcomes.filter(Boolean) : ["there were no cases"];
  });
}

test("with no adapter, auto falls back and says so, and webgpu rejects", { skip }, () =>
  withPage({ folders }, async (page, server) => {
    const device = await runFixture(page, "minilm");
    assert.equal(device.id, "cpu");
    assert.match(device.reason, /WebGPU is not available: the browser gave no adapter.*cross-origin-isolated/);
    assert.deepEqual(wasmFiles(server), ["/dist/relaxed-cpu.wasm", "/dist/relaxed.wasm"]);
    const error = await page.evaluate(async () => {
      const { rejection, runFixture } = await import("/test/in-page.js");
      return rejection(runFixture("layer", { device: "webgpu" }));
    });
    assert.deepEqual([error.isError, error.kind], [true, "device-unavailable"]);
    assert.deepEqual(await failedCases(page), []);
  }),
);

test("an isolated page uses threads, on its main thread and in a Worker", { skip }, () => {
  const body = `import { configure } from "/dist/index.js"; import { runFixture } from "/test/in-page.js";
    configure({ threads: 3 }); postMessage(await runFixture("minilm").catch(String));`;
  const routes = { "/worker.js": (_, response) => response.setHeader("content-type", "text/javascript").end(body) };
  return withPage({ folders, routes, headers: ISOLATED }, async (page, server) => {
    await page.evaluate(async () => (await import("/dist/index.js")).configure({ threads: 2 }));
    assert.deepEqual((await runFixture(page, "minilm")).limits, { threads: 2 });
    assert.deepEqual(wasmFiles(server), ["/dist/threads-cpu.wasm", "/dist/threads.wasm"]);
    assert.deepEqual(await failedCases(page), []);
    const { device, results } = await page.evaluate(
      () =>
        new Promise(
          (resolve) => (new Worker("/worker.js", { type: "module" }).onmessage = ({ data }) => resolve(data)),
        ),
    );
    assert.deepEqual(device.limits, { threads: 3 });
    results.forEach((found, number) => assertOutputs("minilm", number, found));
  });
});

test("a page whose policy forbids the helper threads runs on one, and says so", { skip }, () =>
  withPage({ folders, headers: { ...ISOLATED, "content-security-policy": "worker-src 'self'" } }, async (page) => {
    await page.evaluate(async () => (await import("/dist/index.js")).configure({ threads: 2 }));
    const device = await runFixture(page, "layer");
    assert.deepEqual(device.limits, { threads: 1 });
    assert.match(device.reason, /helper threads did not start/);
  }),
);

test("resnet50 is right on wasm, with and without threads", { skip: skip || notFullTier }, async () => {
  for (const headers of [{}, ISOLATED]) await withPage({ folders, headers }, (page) => runFixture(page, "resnet50"));
});

test("a wasm file that is not served rejects, and a later call tries again", { skip }, () => {
  const routes = { "/dist/relaxed.wasm": (_, response) => response.setHeader("content-type", "text/html").end("<p>") };
  return withPage({ folders: { ...folders, "/moved": `${WEB}dist` }, routes }, async (page) => {
    const [error, data] = await page.evaluate(async () => {
      const [{ configure, tensor }, { rejection }] = [await import("/dist/index.js"), await import("/test/in-page.js")];
      const sum = tensor([1]).add(2);
      const error = await rejection(sum.data());
      configure({ wasmFolder: "/moved" });
      return [error, [...(await sum.data())]];
    });
    assert.match(error.message, /relaxed.wasm: the server answered with a web page.*wasmFolder/s);
    assert.deepEqual(data, [3]);
  });
});

test("the cache keeps good files, spares the server, and mends itself", { skip }, () => {
  let body = "<html>";
  const routes = { "/m.onnx": (_, response) => response.setHeader("cache-control", "no-store").end(body) };
  return withPage({ routes }, async (page, server) => {
    const downloads = async (cache) => {
      server.requests.length = 0;
      await page.evaluate(
        async (cache) => (await (await import("/dist/index.js")).load("/m.onnx", { cache })).dispose(),
        cache,
      );
      return server.requests.filter((path) => path === "/m.onnx").length;
    };
    await assert.rejects(downloads(true), /this is a web page/);
    body = readFileSync(`${FIXTURES}layer/model.onnx`);
    assert.equal(await downloads(true), 1);
    await page.reload();
    assert.deepEqual([await downloads(true), await downloads("reload"), await downloads(false)], [0, 1, 1]);
    await page.evaluate(async () => (await caches.open((await caches.keys())[0])).put("/m.onnx", new Response("junk")));
    assert.deepEqual([await downloads(true), await downloads(true)], [1, 0]);
    await page.evaluate(async () => (await import("/dist/index.js")).clearCache());
    assert.equal(await downloads(true), 1);
  });
});

test("tensors come from ImageData, a canvas and a video", { skip }, () =>
  withPage({ folders }, async (page) => {
    const found = await page.evaluate(async () => {
      const [{ imageTensor }, { rejection }] = [await import("/dist/index.js"), await import("/test/in-page.js")];
      // Red, green and blue squares, side by side.
      const canvas = Object.assign(document.createElement("canvas"), { width: 48, height: 16 });
      const context = canvas.getContext("2d");
      const video = Object.assign(document.createElement("video"), {
        muted: true,
        width: 5,
        srcObject: canvas.captureStream(),
      });
      const early = await rejection((async () => imageTensor(video))());
      ["#f00", "#0f0", "#00f"].forEach((colour, at) =>
        Object.assign(context, { fillStyle: colour }).fillRect(16 * at, 0, 16, 16),
      );
      await video.play();
      const read = async (source, options) => [...(await imageTensor(source, options).round().data())].join("");
      const sources = [canvas, context.getImageData(0, 0, 48, 16), await createImageBitmap(canvas), video];
      return {
        early: early.message,
        stretched: await Promise.all(sources.map((source) => read(source, { width: 3, height: 1 }))),
        cropped: await read(canvas, { width: 2, height: 2, fit: "crop", layout: "nhwc" }),
        shape: imageTensor(video).shape,
      };
    });
    assert.match(found.early, /no pixels yet/);
    assert.deepEqual(found.stretched, Array(4).fill("100010001"));
    assert.equal(found.cropped, "010".repeat(4));
    assert.deepEqual(found.shape, [1, 3, 16, 48]);
  }),
);

test("a trap rejects the calls that are pending, and all later ones", { skip }, () =>
  withPage({ folders }, async (page) => {
    const errors = await page.evaluate(async () => {
      const [{ load, ready, tensor }, { rejection }] = [
        await import("/dist/index.js"),
        await import("/test/in-page.js"),
      ];
      const model = await load("/fixtures/layer/model.onnx");
      await ready();
      const x = tensor(new Float32Array(8), [1, 1, 8]);
      const pending = rejection(model.run({ x }));
      // The module calls this to name a dtype, so the error unwinds through its frames as a trap would.
      const { decode } = TextDecoder.prototype;
      TextDecoder.prototype.decode = () => {
        throw new WebAssembly.RuntimeError("unreachable");
      };
      const direct = rejection((async () => x.add(x.cast("i32")))());
      TextDecoder.prototype.decode = decode;
      return [
        await direct,
        await pending,
        await rejection(x.data()),
        await rejection(load("/fixtures/layer/model.onnx")),
      ];
    });
    assert.deepEqual(
      errors.map(({ kind }) => kind),
      Array(4).fill("crashed"),
    );
  }),
);
