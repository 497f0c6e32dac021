// examples/rust, which uses the crate `tensorweft` and nothing of the npm package. scripts/test builds it with wasm-pack.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";

import { absent, assertOutputs, cases, FIXTURES, noChromium, notFullTier, WEB, withPage } from "./support.js";

const EXAMPLE = `${WEB}examples/rust`;
const folders = { "/app": EXAMPLE };
const skip =
  notFullTier || noChromium || (!existsSync(`${EXAMPLE}/pkg`) && absent("wasm-pack has not built it", "wasm-pack"));

/** Runs in the page. */
async function runCases([device, inputs]) {
  const { default: init, App } = await import("/app/pkg/tensorweft_example_app.js");
  await init();
  const file = await (await fetch("/fixtures/layer/model.onnx")).arrayBuffer();
  const app = await App.load(new Uint8Array(file), device);
  const results = [];
  for (const { data, shape } of inputs) {
    const outputs = await app.run(data, shape);
    results.push(outputs.map(({ shape, data }) => ({ shape: [...shape], data: [...data] })));
  }
  return { description: app.device(), results };
}

for (const [device, webgpu, expected] of [
  ["cpu", false, /^cpu.*asked for/],
  ["wgpu", true, /^wgpu:0.*asked for/],
  ["auto", false, /^cpu.*no WebGPU adapter/],
  ["auto", true, /^cpu.*(software adapter|too (small|little))/],
]) {
  test(`a Rust app agrees with ONNX Runtime on ${device}, ${webgpu ? "with" : "without"} WebGPU`, { skip }, () =>
    withPage({ webgpu, folders }, async (page) => {
      const inputs = cases("layer").cases.map(({ inputs }) => inputs.x);
      const { description, results } = await page.evaluate(runCases, [device, inputs]);
      assert.match(description, expected);
      inputs.forEach((_, number) => assertOutputs("layer", number, results[number]));
    }),
  );
}

test("a Rust app gets errors for an absent device and a wrong input, and its page runs a file", { skip }, () =>
  withPage({ folders }, async (page, server) => {
    await assert.rejects(page.evaluate(runCases, ["wgpu", []]), /device wgpu is not available.*no WebGPU adapter/);
    await assert.rejects(page.evaluate(runCases, ["cuda", []]), /a browser has only cpu and wgpu/);
    await assert.rejects(page.evaluate(runCases, ["cpu", [{ data: [1], shape: [1] }]]), /input "x" has shape \[1\]/);
    await page.goto(`${server.url}/app/`);
    await page.getByLabel("An ONNX model").setInputFiles(`${FIXTURES}layer/model.onnx`);
    await page.getByText(/\[1,1,\d+\] starts -?\d/).waitFor();
  }),
);
