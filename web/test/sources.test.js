// Models from a `Response` or behind a gate, and those that are too large.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { load } from "tensorweft";

import { FIXTURES, notFullTier, serve, WEB, withPage, noChromium } from "./support.js";

async function served(t, options) {
  const server = await serve(options);
  t.after(server.close);
  return server;
}

test("a Response is a source, and its external data is fetched from beside it", async (t) => {
  const { url } = await served(t);
  const response = await fetch(`${url}/fixtures/external/model.onnx`);
  assert.equal((await load(response)).inputs[0].name, "x");
  await assert.rejects(load(response), /has been read/);
  await assert.rejects(load(await fetch(`${url}/absent.onnx`)), /answered 404/);
});

test("headers go to the model's origin, and to no other", async (t) => {
  const seen = [];
  const gate = (file) => (request, response) => {
    seen.push(request.headers["x-key"]);
    response.end(readFileSync(`${FIXTURES}external/${file}`));
  };
  const routes = { "/model.onnx": gate("model.onnx"), "/weights%20100%25.bin": gate("weights 100%.bin") };
  const [home, elsewhere] = [await served(t, { routes }), await served(t, { routes })];
  const headers = { "x-key": "secret" };
  await load(`${home.url}/model.onnx`, { headers });
  const externalData = { "weights 100%.bin": `${elsewhere.url}/weights%20100%25.bin` };
  await load(`${home.url}/model.onnx`, { headers, externalData });
  assert.deepEqual(seen, ["secret", "secret", "secret", undefined]);
  await assert.rejects(load(`${home.url}/model.onnx`, { headers: { key: "se\ncret" } }), (error) => {
    return /headers are not/.test(error.message) && !error.message.includes("cret");
  });
});

test("what cannot fit is refused before it is downloaded", async (t) => {
  const endless = (_, response) => response.writeHead(200, { "content-length": 3 * 2 ** 30 }).write("x");
  const { url, requests } = await served(t, { routes: { "/vast.onnx": endless } });
  await assert.rejects(load(`${url}/vast.onnx`), { kind: "out-of-memory", message: /3072 MiB.*under 2 GiB/ });
  await assert.rejects(load(`${url}/fixtures/big/80.onnx`), { kind: "out-of-memory", message: /5120 MiB of weights/ });
  assert.deepEqual(requests, ["/vast.onnx", "/fixtures/big/80.onnx"]);
});

/** Each weight of these models is 4,096 × 4,096 of one number, and twelve are in a file. */
function bigWeights(_, response) {
  const weight = Buffer.from(new Float32Array(4096 * 4096).fill(1 / 4096).buffer);
  response.writeHead(200, { "content-length": 12 * weight.length });
  for (let count = 0; count < 12; count++) response.write(weight);
  response.end();
}

for (const [device, weights, mostBytes] of [
  ["cpu", 36, 1.2 * 36 * 2 ** 26],
  ["webgpu", 16, 300e6],
]) {
  test(`${weights / 16} GiB of weights run on ${device}, in a small heap`, { skip: noChromium || notFullTier }, (t) => {
    const routes = Object.fromEntries([0, 1, 2].map((file) => [`/fixtures/big/${file}.bin`, bigWeights]));
    return withPage({ routes, webgpu: device === "webgpu", folders: { "/test": `${WEB}test` } }, async (page) => {
      const inPage = async ([device, weights]) => {
        const [{ load, tensor }, { reservedBytes }] = [
          await import("/dist/index.js"),
          await import("/dist/diagnostics.js"),
        ];
        const model = await load(`/fixtures/big/${weights}.onnx`, { device });
        const { y } = await model.run({ x: tensor(new Float32Array(4096).fill(2), [1, 4096]) });
        return [[...new Set(await y.data())], await reservedBytes()];
      };
      const [values, heap] = await page.evaluate(inPage, [device, weights]);
      t.diagnostic(`the heap has ${heap} bytes`);
      assert.deepEqual(values, [2]);
      assert.ok(heap < mostBytes, `the heap has ${heap} bytes`);
    });
  });
}
