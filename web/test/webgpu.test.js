// The package on Chromium's WebGPU. Without a GPU that is SwiftShader, which proves answers and is very slow.

import assert from "node:assert/strict";
import { test } from "node:test";

import { absent, assertOutputs, cases, ISOLATED, noChromium, notFullTier, WEB, withPage } from "./support.js";

/** Of each family, in the quick tier. */
const QUICK_CASES = 2;

/** A test on a page whose globals are `weft`, the helpers of in-page.js, and `gpuDevices`, which the page has opened. */
function gpuTest(name, use, { skip = false, headers } = {}) {
  test(name, { skip: noChromium || skip }, (context) =>
    withPage({ webgpu: true, folders: { "/test": `${WEB}test` }, headers }, async (page, server) => {
      const hasAdapter = await page.evaluate(async () => {
        Object.assign(globalThis, await import("/test/in-page.js"), {
          weft: await import("/dist/index.js"),
          gpuDevices: [],
        });
        if (!(await navigator.gpu?.requestAdapter())) return false;
        const { requestDevice } = GPUAdapter.prototype;
        GPUAdapter.prototype.requestDevice = async function (...request) {
          gpuDevices.push(await requestDevice.apply(this, request));
          return gpuDevices.at(-1);
        };
        return true;
      });
      return hasAdapter ? use(page, server) : context.skip(absent("this Chromium has no WebGPU adapter", "chromium"));
    }),
  );
}
/* global weft, gpuDevices, runFixture, rejection */

async function assertRight(page, name) {
  const { device, results } = await page.evaluate((name) => runFixture(name, { device: "webgpu" }), name);
  assert.equal(device.id, "webgpu");
  results.forEach((found, number) => assertOutputs(name, number, found));
}

gpuTest("minilm is right", (page) => assertRight(page, "minilm"));
gpuTest("the build with threads reaches the GPU too", (page) => assertRight(page, "layer"), { headers: ISOLATED });

const wasmFiles = (server) => server.requests.filter((path) => path.endsWith(".wasm"));

gpuTest("the GPU's chunk and the factorisations are fetched when they are first needed", async (page, server) => {
  await page.evaluate(() => weft.tensor([1]).to("cpu"));
  const later = () => wasmFiles(server).filter((path) => /webgpu|linalg/.test(path));
  assert.deepEqual(later(), []);
  const found = await page.evaluate(async () => {
    const x = await weft.tensor([2, 1, 0, 4], [2, 2]).to("webgpu");
    const picked = await x.booleanMask(x.greater(1));
    const inverse = weft.linalg.inv(x).mul(8);
    return [picked.device, await picked.array(), inverse.device, [...(await inverse.data())]];
  });
  assert.deepEqual(found, ["webgpu", [2, 4], "webgpu", [4, -1, 0, 2]]);
  assert.deepEqual(later(), ["/dist/relaxed-webgpu.wasm", "/dist/linalg.wasm"]);
});

gpuTest("the GPU's chunk does not wait for the main module, and a failed fetch is tried again", async (page) => {
  const chunkAsked = page.waitForRequest(/-webgpu\.wasm$/);
  await page.route(/\/(simd|relaxed)\.wasm$/, (route) => chunkAsked.then(() => route.continue()));
  for (const file of [/-webgpu\.wasm$/, /linalg\.wasm$/]) {
    await page.route(file, (route) => route.fulfill({ status: 503 }), { times: 1 });
  }
  const [failures, determinant] = await page.evaluate(async () => {
    const work = async () => weft.linalg.det(await weft.tensor([[3]]).to("webgpu")).item();
    return [[await rejection(work()), await rejection(work())], await work()];
  });
  assert.deepEqual(
    failures.map(({ kind }) => kind),
    ["io", "io"],
  );
  assert.match(failures[0].message, /webgpu.wasm: the server answered 503.*wasmFolder/s);
  assert.match(failures[1].message, /linalg.wasm: the server answered 503.*wasmFolder/s);
  assert.equal(determinant, 3);
});

gpuTest("auto takes the adapter unless it is software or the model is small", async (page) => {
  const [[, adapter], chosen, small, large] = await page.evaluate(async () => {
    const found = [await weft.devices(), (await runFixture("layer")).device];
    for (const [key, value] of Object.entries({ isFallbackAdapter: false, description: "A card" })) {
      Object.defineProperty(GPUAdapterInfo.prototype, key, { value });
    }
    const large = await weft.load("/fixtures/minilm/model.onnx");
    large.dispose();
    return [...found, (await runFixture("layer")).device, large.device];
  });
  assert.ok(adapter.limits.maxBufferSize >= 2 ** 28);
  assert.deepEqual([chosen.id, small.id], ["cpu", "cpu"]);
  assert.match(chosen.reason, adapter.software ? /is software/ : /too small to pay for a GPU/);
  assert.match(small.reason, /too small to pay for a GPU/);
  assert.deepEqual([large.id, large.reason], ["webgpu", "the browser has a WebGPU adapter"]);
});

gpuTest("gpu is never a software adapter", async (page) => {
  const [[, adapter], outcome] = await page.evaluate(async () => {
    const moved = weft.tensor(1).to("gpu");
    return [
      await weft.devices(),
      await moved.then(
        ({ device }) => device,
        ({ kind }) => kind,
      ),
    ];
  });
  assert.equal(outcome, adapter.software ? "device-unavailable" : "webgpu");
});

gpuTest("an op that runs on the CPU instead is named", async (page) => {
  const warning = page.waitForEvent("console", (message) => message.text().startsWith("tensorweft"));
  await assertRight(page, "doubles");
  assert.match((await warning).text(), /webgpu cannot run these ops, so the CPU does: .*only/);
});

gpuTest("outputs stay on the GPU, feed the next run, and are freed on disposal", async (page) => {
  const { x } = cases("layer").cases[0].inputs;
  const found = await page.evaluate(async (x) => {
    let reads = 0;
    const { mapAsync } = GPUBuffer.prototype;
    GPUBuffer.prototype.mapAsync = function (...request) {
      reads++;
      return mapAsync.apply(this, request);
    };
    const thrice = async (device) => {
      const model = await weft.load("/fixtures/layer/model.onnx", { device });
      let state = await weft.scope(() => weft.tensor(x.data, x.shape).to(device));
      reads = 0;
      for (let iteration = 0; iteration < 3; iteration++) {
        const { y, mean } = await model.run({ x: state });
        [state, mean].forEach((used) => used.dispose());
        state = y;
      }
      const result = { device: state.device, reads, data: [...(await weft.scope(() => state.mul(2).data()))] };
      [state, model].forEach((used) => used.dispose());
      return result;
    };
    const [onGpu, onCpu, { gpuBytes }] = [await thrice("webgpu"), await thrice("cpu"), weft.memory()];
    await thrice("webgpu");
    return { onGpu, onCpu, grown: weft.memory().gpuBytes - gpuBytes, tensors: weft.memory().tensors };
  }, x);
  assert.deepEqual([found.onGpu.device, found.onGpu.reads, found.grown, found.tensors], ["webgpu", 0, 0, 0]);
  found.onCpu.data.forEach((value, at) => assert.ok(Math.abs(value - found.onGpu.data[at]) < 1e-4));
});

gpuTest("memory is flat over 1,000 runs with changing shapes", async (page) => {
  const [early, late] = await page.evaluate(async () => {
    // Counted apart from the package's own counter.
    let buffers = 0;
    for (const [owner, method, change] of [
      [GPUDevice, "createBuffer", 1],
      [GPUBuffer, "destroy", -1],
    ]) {
      const original = owner.prototype[method];
      owner.prototype[method] = function (...request) {
        buffers += change;
        return original.apply(this, request);
      };
    }
    const [model, marks] = [await weft.load("/fixtures/layer/model.onnx", { device: "webgpu" }), []];
    for (let run = 1; run <= 1100; run++) {
      const [batch, tokens] = [1 + (run % 4), 5 + (run % 25)];
      const outputs = await weft.scope(() =>
        model.run({ x: weft.tensor(new Float32Array(batch * tokens * 8), [batch, tokens, 8]) }),
      );
      if (run % 100 === 0) await outputs.y.data();
      outputs[Symbol.dispose]();
      if (run === 100 || run === 1100) marks.push({ ...weft.memory(), buffers });
    }
    return marks;
  });
  assert.ok(early.gpuBytes > 0 && late.cpuBytes < early.cpuBytes + 20_000, JSON.stringify([early, late]));
  assert.deepEqual({ ...late, cpuBytes: 0 }, { ...early, cpuBytes: 0 });
});

gpuTest("warmUp compiles in the background, and leaves a run nothing to compile", async (page) => {
  const [warming, running] = await page.evaluate(async () => {
    const calls = [];
    for (const method of ["createComputePipeline", "createComputePipelineAsync"]) {
      const original = GPUDevice.prototype[method];
      GPUDevice.prototype[method] = function (descriptor) {
        calls.push(method);
        return original.call(this, descriptor);
      };
    }
    const model = await weft.load("/fixtures/layer/model.onnx", { device: "webgpu" });
    calls.length = 0;
    await Promise.all([model.warmUp(), model.warmUp(), model.warmUp({ x: [2, 40, 8] })]);
    const warming = calls.splice(0);
    await model.run({ x: weft.tensor(new Float32Array(32 * 8), [1, 32, 8]) });
    await model.run({ x: weft.tensor(new Float32Array(2 * 40 * 8), [2, 40, 8]) });
    return [warming, calls];
  });
  const count = warming.length / 2;
  assert.ok(count > 0);
  assert.equal(warming[0], "createComputePipelineAsync");
  assert.equal(warming.filter((method) => method === "createComputePipelineAsync").length, count);
  assert.deepEqual(running, []);
});

gpuTest("a lost device rejects pending calls, and the model can be loaded again", async (page) => {
  const errors = await page.evaluate(async () => {
    const model = await weft.load("/fixtures/layer/model.onnx", { device: "webgpu" });
    const x = weft.tensor(new Float32Array(16), [1, 2, 8]);
    const { y } = await model.run({ x });
    const pending = [rejection(y.data()), rejection(model.run({ x: y.slice([0, 1]) }).then(({ mean }) => mean.data()))];
    gpuDevices[0].destroy();
    return [...(await Promise.all(pending)), await rejection(model.run({ x })), await rejection(model.warmUp())];
  });
  for (const { isError, kind, message } of errors) {
    assert.deepEqual([isError, kind], [true, "device-unavailable"]);
    assert.match(message, /was lost/);
  }
  await assertRight(page, "layer");
  assert.equal(await page.evaluate(() => gpuDevices.length), 2);
});

gpuTest("running out of GPU memory ends the device, and says so", async (page) => {
  const error = await page.evaluate(async () => {
    const x = await weft.tensor([1]).to("webgpu");
    const { popErrorScope } = GPUDevice.prototype;
    GPUDevice.prototype.popErrorScope = function () {
      GPUDevice.prototype.popErrorScope = popErrorScope;
      return popErrorScope.call(this).then(() => new GPUOutOfMemoryError("full"));
    };
    return rejection(x.data());
  });
  assert.equal(error.kind, "device-unavailable");
  assert.match(error.message, /was lost: webgpu is out of memory/);
  await assertRight(page, "layer");
  assert.equal(await page.evaluate(async () => (await gpuDevices[0].lost).reason), "destroyed");
});

gpuTest("the kernel cases pass", async (page) => {
  const families = await page.evaluate(async () => (await import("/dist/diagnostics.js")).families("webgpu"));
  assert.ok(families.length > 0);
  for (const { name, count } of families) {
    for (let number = 0; number < (notFullTier ? Math.min(QUICK_CASES, count) : count); number++) {
      const check = async (which) => (await import("/dist/diagnostics.js")).checkCase("webgpu", ...which);
      assert.equal(await page.evaluate(check, [name, number]), undefined);
    }
  }
});
