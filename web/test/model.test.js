// Loading and running models in Node, and what goes wrong on the way.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";

import { devices, load, memory, tensor, TensorweftError } from "tensorweft";

import { checkCase, families, reservedBytes } from "../dist/diagnostics.js";
import { runCase } from "./in-page.js";
import { assertOutputs, cases, FIXTURES, notFullTier, serve, WEB } from "./support.js";

const LAYER = `${FIXTURES}layer/model.onnx`;
const bytes = readFileSync(LAYER);
const half = bytes.subarray(0, bytes.length / 2);
const server = await serve({
  routes: {
    "/page.onnx": (_, response) => response.end("\n<!doctype html><title>An app's fallback page</title>"),
    "/short.onnx": (_, response) => response.end(half),
    "/zipped.onnx": (_, response) => response.setHeader("content-encoding", "gzip").end(gzipSync(bytes)),
    "/stalled.onnx": (_, response) => response.setHeader("content-length", bytes.length).write(half),
    "/dropped.onnx": (_, response) => {
      response.setHeader("content-length", bytes.length).write(half, () => setTimeout(() => response.destroy(), 50));
    },
  },
});
after(server.close);

async function assertRight(name, source, options) {
  const [model, fixture] = [await load(source, options), cases(name)];
  for (const number of fixture.cases.keys())
    assertOutputs(name, number, await runCase({ tensor }, model, fixture, number));
  model.dispose();
}

async function assertRejects(promise, kind, message) {
  await assert.rejects(promise, TensorweftError);
  await assert.rejects(promise, { kind, message });
}

test("each wasm file is at most 1 MB gzipped", () => {
  const files = readdirSync(`${WEB}dist`).filter((file) => file.endsWith(".wasm"));
  assert.equal(files.length, 40);
  for (const file of files) assert.ok(gzipSync(readFileSync(`${WEB}dist/${file}`)).length <= 1e6, file);
});

test("a model loads from every kind of source", async () => {
  const padded = Uint8Array.from([7, ...bytes, 7]);
  const urls = [`${server.url}/fixtures/layer/model.onnx`, new URL("/zipped.onnx", server.url), pathToFileURL(LAYER)];
  for (const source of [LAYER, ...urls, padded.subarray(1, -1), padded.slice(1, -1).buffer, new File([bytes], "m")]) {
    await assertRight("layer", source);
  }
});

test("a model says what it takes, and where it is and why", async () => {
  const model = await load(LAYER);
  const plain = { dtype: "f32", isSequence: false, isOptional: false };
  assert.deepEqual(model.inputs, [{ name: "x", shape: ["batch", "tokens", 8], ...plain }]);
  assert.deepEqual(model.outputs[1], { name: "mean", shape: ["batch", 8], ...plain });
  assert.ok([model, model.outputs, model.outputs[0]].every(Object.isFrozen));
  assert.equal(model.device.id, "cpu");
  assert.match(model.device.reason, /WebGPU is not available: there is no navigator.gpu/);
  assert.deepEqual(
    (await devices()).map(({ id }) => id),
    ["cpu"],
  );
  await assertRejects(load(LAYER, { device: "webgpu" }), "device-unavailable", /no navigator.gpu/);
  await assertRejects(load(LAYER, { device: "cuda" }), "invalid-input", /"cuda" is not a device/);
});

test("external data is found beside the model, or given", async () => {
  const [model, name] = [`${FIXTURES}external/model.onnx`, "weights 100%.bin"];
  await assertRight("external", model);
  await assertRight("external", `${server.url}/fixtures/external/model.onnx`);
  await assertRight("external", readFileSync(model), { externalData: { [name]: `${FIXTURES}external/${name}` } });
  await assertRight("external", `${server.url}/fixtures/external/model.onnx?v=2`, {});
  assert.equal(server.queries.at(-1), "?v=2");
  const page = new Blob(["<!DOCTYPE html>".padEnd(1000)]);
  await assertRejects(load(model, { externalData: { [name]: page } }), "invalid-file", /is a web page/);
  await assertRejects(load(readFileSync(model)), "io", /another file, weights 100%.bin.*externalData/s);
  await assertRejects(load(model, { externalData: { [name]: new Uint8Array(9) } }), "invalid-file", /cut off/);
});

test("sequences go by name, an optional input may be left out, and 8-bit floats are read as numbers", async () => {
  const model = await load(`${FIXTURES}lists/model.onnx`);
  assert.deepEqual(
    model.inputs.map(({ isSequence, isOptional }) => [isSequence, isOptional]),
    [
      [true, false],
      [false, true],
    ],
  );
  await model.warmUp();
  const outputs = await model.run({ "parts[0]": tensor([1, 2]), "parts[1]": tensor([3]), "parts[2]": tensor([1.3]) });
  const found = await Promise.all(
    Object.entries(outputs).map(async ([name, output]) => [name, [...(await output.data())]]),
  );
  assert.deepEqual(Object.fromEntries(found), { "rest[0]": [1, 2], "rest[1]": [3], given: [0], last: [1.25] });
  assert.equal(outputs.last.dtype, "f8e5m2");
});

test("names are only names", () => assertRight("markup", `${FIXTURES}markup/model.onnx`));

test("a file that is not there, or is not a model, rejects with the cause", async () => {
  await assertRejects(load(`${server.url}/absent.onnx?token=secret`), "io", /absent.onnx: the server answered 404/);
  await assertRejects(load(`${server.url}/page.onnx`), "invalid-file", /page.onnx: this is a web page/);
  await assertRejects(
    load(`${server.url}/dropped.onnx`),
    "io",
    new RegExp(`cut off after \\d+ of ${bytes.length} bytes`),
  );
  await assertRejects(load(`${server.url}/short.onnx`), "invalid-file", /cut off/);
  await assertRejects(load(`${FIXTURES}absent.onnx`), "io", /cannot read .*absent.onnx/);
  await assertRejects(load(`${FIXTURES}unsupported/model.onnx`), "unsupported", /NoSuchOp.*only/s);
  await assertRejects(load(new Uint8Array()), "invalid-file", /empty/);
  await assertRejects(load(LAYER, "webgpu"), "invalid-input", /options of load is "webgpu"/);
  await assertRejects(load(LAYER, { executionProviders: [] }), "invalid-input", /no option "executionProviders"/);
  await assertRejects(load(LAYER, { signal: new AbortController() }), "invalid-input", /signal is/);
  await assertRejects(load({}), "invalid-input", /cannot be loaded from a value of type Object/);
});

test("a wrong input rejects with the cause, and the model goes on", async () => {
  const [model, x] = [await load(LAYER), tensor(new Float32Array(8), [1, 1, 8])];
  await assertRejects(model.run({}), "invalid-input", /needs input "x"/);
  await assertRejects(model.run({ x, z: x }), "invalid-input", /no input named "z"/);
  await assertRejects(model.run({ x: x.squeeze(0) }), "invalid-input", /\[1, 8\].*expects \[batch, tokens, 8\]/);
  await assertRejects(model.run({ x: x.cast("f64") }), "invalid-input", /dtype f64/);
  await assertRejects(model.run({ x: new Float32Array(8) }), "invalid-input", /input "x" is .*Float32Array/);
  await assertRejects(model.run(x), "invalid-input", /one tensor/);
  await assertRejects(model.warmUp({ z: [1] }), "invalid-input", /no input named "z"/);
  await model.warmUp();
  const running = model.run({ x });
  model.dispose();
  assert.equal((await (await running).mean.data()).length, 8);
  await assertRejects(model.run({ x }), "invalid-input", /model has been disposed of/);
});

test("progress is reported, and an abort ends a load at any stage without a leak", async () => {
  const seen = [];
  const onProgress = ({ loaded, total }) => seen.push([loaded, total]);
  (await load(`${server.url}/zipped.onnx`, { onProgress })).dispose();
  assert.deepEqual(seen, [
    [bytes.length, undefined],
    [bytes.length, bytes.length],
  ]);

  const [reason, stalled] = [new Error("enough"), new AbortController()];
  const stop = () => setTimeout(() => stalled.abort(reason), 20);
  await assert.rejects(load(`${server.url}/stalled.onnx`, { signal: stalled.signal, onProgress: stop }), reason);
  await assert.rejects(load(LAYER, { signal: AbortSignal.abort() }), { name: "AbortError" });

  const [before, minilm] = [memory(), readFileSync(`${FIXTURES}minilm/model.onnx`)];
  // Once while the file is copied in, and once while its weights are packed.
  for (const [count, taken] of [
    ["fileBytes", 1],
    ["cpuBytes", 60e6],
  ]) {
    const controller = new AbortController();
    const watch = setInterval(() => memory()[count] > before[count] + taken && controller.abort(reason));
    await assert.rejects(
      load(minilm, { signal: controller.signal }).finally(() => clearInterval(watch)),
      reason,
    );
    assert.ok(memory().cpuBytes - before.cpuBytes < 1e5 && memory().fileBytes <= before.fileBytes);
  }
});

test("memory is flat over 1,000 runs with changing shapes", async () => {
  const model = await load(LAYER);
  const marks = [];
  for (let run = 1; run <= 1200; run++) {
    // Every shape is new, and none is larger than the first.
    const [batch, tokens] = [30 - ((run - 1) % 30), 40 - Math.floor((run - 1) / 30)];
    const x = tensor(new Float32Array(batch * tokens * 8), [batch, tokens, 8]);
    const outputs = await model.run({ x });
    await outputs.y.data();
    outputs[Symbol.dispose]();
    x.dispose();
    if (run === 200 || run === 1200) marks.push({ ...memory(), reserved: await reservedBytes() });
  }
  assert.ok(
    marks[1].tensors <= marks[0].tensors && marks[1].cpuBytes < marks[0].cpuBytes + 1000,
    JSON.stringify(marks),
  );
  assert.equal(marks[1].reserved, marks[0].reserved);
});

test("the kernel cases pass on wasm SIMD", async () => {
  for (const { name, count } of await families("cpu")) {
    for (let number = 0; number < count; number++) assert.equal(await checkCase("cpu", name, number), undefined);
  }
});

test("minilm is right", () => assertRight("minilm", `${FIXTURES}minilm/model.onnx`));
test("resnet50 is right", { skip: notFullTier }, () => assertRight("resnet50", `${FIXTURES}resnet50/model.onnx`));

test("a random op without a seed differs from process to process", () => {
  const script = `import { load, tensor } from "tensorweft";
    const model = await load(process.argv[1]);
    console.log(...(await (await model.run({ x: tensor([0, 0, 0]) })).y.data()));`;
  const flags = ["--input-type=module", "--eval", script, `${FIXTURES}random/model.onnx`];
  const draw = () => execFileSync(process.execPath, flags, { cwd: WEB, encoding: "utf8" });
  assert.notEqual(draw(), draw());
});

test("a time limit ends a loop that would never end, and the model stays usable", async () => {
  const model = await load(`${FIXTURES}loop/model.onnx`);
  const endless = model.run({ trips: tensor(2n ** 62n) }, { signal: AbortSignal.timeout(50) });
  await assert.rejects(endless, { name: "TimeoutError" });
  assert.deepEqual([...(await (await model.run({ trips: tensor(3n) })).y.data())], [-1]);
});
