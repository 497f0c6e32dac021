// A page fetches only the wasm that it uses, and is never blocked for it unless it asks for an answer at once.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { noChromium, WEB, withPage } from "./support.js";

const skip = noChromium;
const folders = { "/test": `${WEB}test` };
const MOST_BYTES = 800_000;

/** Gives what `inPage` gives, the chunks that were fetched, and those that blocked the page. */
function visit(options, inPage, argument) {
  return withPage({ folders, ...options }, async (page, { requests }) => {
    const blocking = [];
    page.on("request", (request) => request.resourceType() === "xhr" && blocking.push(request.url().split("/").at(-1)));
    const result = await page.evaluate(inPage, argument);
    const fetched = requests.filter((path) => path.endsWith(".wasm")).map((path) => path.split("/").at(-1));
    return { result, fetched: fetched.sort(), blocking };
  });
}

for (const [device, name] of [
  ["cpu", "minilm"],
  ["webgpu", "layer"],
]) {
  test(`an ONNX model on ${device} fetches at most 0.8 MB of wasm`, { skip }, async () => {
    const run = async ([name, device]) => void (await (await import("/test/in-page.js")).runFixture(name, { device }));
    const { fetched, blocking } = await visit({ webgpu: device === "webgpu" }, run, [name, device]);
    assert.deepEqual([fetched, blocking], [[`relaxed-${device}.wasm`, "relaxed.wasm"], []]);
    const sizes = fetched.map((file) => gzipSync(readFileSync(`${WEB}dist/${file}`), { level: 9 }).length);
    assert.ok(sizes[0] + sizes[1] <= MOST_BYTES, `they have ${sizes.join(" and ")} bytes`);
  });
}

test("a model's rare ops are fetched before it is read", { skip }, async () => {
  const { fetched, blocking } = await visit({}, async () => {
    await (await import("/dist/index.js")).load("/fixtures/loop/model.onnx");
  });
  assert.deepEqual([fetched, blocking], [["relaxed-cpu.wasm", "relaxed-rare.wasm", "relaxed.wasm"], []]);
});

test("the first op waits for its code, and the calls after it keep their order", { skip }, async () => {
  const { result, blocking } = await visit({}, async () => {
    const { load, tensor } = await import("/dist/index.js");
    const model = await load("/fixtures/layer/model.onnx");
    const values = new Float32Array(8).fill(3);
    const plain = await (await model.run({ x: tensor(values, [1, 1, 8]) })).y.data();
    const ones = tensor(new Float32Array(8).fill(1), [1, 1, 8]);
    const twos = new Float32Array(8).fill(2);
    const running = model.run({ x: ones.mul(1).add(tensor(twos)) });
    for (const each of [ones, model]) each.dispose();
    twos.fill(9);
    return [plain, await (await running).y.data()].map((data) => [...data]);
  });
  assert.deepEqual([result[1], blocking], [result[0], []]);
});

test("a page that wants an op's shape at once gets it", { skip }, async () => {
  const { result, blocking } = await visit({}, async () => {
    const { grad, load, tensor } = await import("/dist/index.js");
    await load("/fixtures/layer/model.onnx");
    const { shape } = tensor([[1, 2, 3]]).sum(0);
    return [shape, await grad((x) => x.square(), [tensor(3)])[0].item()];
  });
  assert.deepEqual(
    [result, blocking.sort()],
    [
      [[3], 6],
      ["relaxed-ops.wasm", "relaxed-rare.wasm"],
    ],
  );
});

test("an op whose code cannot be fetched fails alone", { skip }, async () => {
  const routes = { "/dist/relaxed-ops.wasm": (_, response) => response.writeHead(503).end() };
  const { result } = await visit({ routes }, async () => {
    const [{ tensor }, { rejection }] = [await import("/dist/index.js"), await import("/test/in-page.js")];
    return [(await rejection(tensor([1]).add(1).data())).kind, await tensor(5).item()];
  });
  assert.deepEqual(result, ["io", 5]);
});

test("other tasks run during a long run on the CPU, and an abort ends it", { skip }, async () => {
  const { result } = await visit({}, async () => {
    const [{ load, tensor }, { rejection }] = [await import("/dist/index.js"), await import("/test/in-page.js")];
    const model = await load("/fixtures/minilm/model.onnx");
    const ones = () => tensor(new BigInt64Array(2 * 256).fill(1n), [2, 256]);
    const inputs = Object.fromEntries(model.inputs.map(({ name }) => [name, ones()]));
    let turns = 0;
    const timer = setInterval(() => turns++, 1);
    await model.run(inputs);
    clearInterval(timer);
    return [turns, (await rejection(model.run(inputs, { signal: AbortSignal.timeout(5) }))).name];
  });
  assert.ok(result[0] >= 5, `the page had ${result[0]} turns`);
  assert.equal(result[1], "TimeoutError");
});
