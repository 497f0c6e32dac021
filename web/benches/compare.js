// Runs whole models on wasm beside onnxruntime-web, in Node and in Chromium, and prints the ratios.

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";

import * as ort from "onnxruntime-web";
import * as weft from "tensorweft";

import { cases, FIXTURES, ISOLATED, WEB, withPage } from "../test/support.js";
import { timeInterleaved } from "./interleaved.js";

const TOKENS = 128;
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { runs: { type: "string", default: "20" }, only: { type: "string" } },
});
const runs = Number(values.runs);

/** The first item of the model's first case; a text is repeated up to `TOKENS`. */
function inputsOf(name) {
  const inputs = Object.entries(cases(name).cases[0].inputs).map(([input, { dtype, shape, data }]) => {
    const item = data.slice(0, data.length / shape[0]);
    if (dtype !== "i64") return [input, { dtype, shape: [1, ...shape.slice(1)], data: item }];
    return [
      input,
      { dtype, shape: [1, TOKENS], data: Array.from({ length: TOKENS }, (_, at) => item[at % item.length]) },
    ];
  });
  return Object.fromEntries(inputs);
}

function inNode(name) {
  return timeInterleaved({ weft, ort }, readFileSync(`${FIXTURES}${name}/model.onnx`), inputsOf(name), {
    threads: 1,
    runs,
  });
}

function inChromium(name, threads) {
  const folders = { "/benches": `${WEB}benches`, "/ort": `${WEB}node_modules/onnxruntime-web/dist` };
  const inPage = async ([name, inputs, settings]) => {
    const runtimes = { weft: await import("/dist/index.js"), ort: await import("/ort/ort.wasm.min.mjs") };
    runtimes.weft.configure({ threads: settings.threads });
    const bytes = new Uint8Array(await (await fetch(`/fixtures/${name}/model.onnx`)).arrayBuffer());
    return (await import("/benches/interleaved.js")).timeInterleaved(runtimes, bytes, inputs, settings);
  };
  return withPage({ folders, headers: ISOLATED }, (page) =>
    page.evaluate(inPage, [name, inputsOf(name), { threads, runs }]),
  );
}

const places = [
  ["Node", inNode],
  ["Chromium", (name) => inChromium(name, 1)],
  ["Chromium", (name) => inChromium(name, 2)],
].filter(([place]) => (values.only ?? place) === place);

console.log("| Model | In | Build | Run, ms | Peer | Speed | Load and first result, ms | Peer | Error |");
console.log(`${"|---".repeat(9)}|`);
for (const [place, measure] of places) {
  for (const name of positionals.length ? positionals : ["resnet50", "minilm"]) {
    const { device, weftMs, peerMs, speed, weftStartMs, peerStartMs, found, expected } = await measure(name);
    const { rtol, atol } = cases(name);
    const errors = expected.map((value, at) => Math.abs(found[at] - value));
    if (!errors.every((error, at) => error <= atol + rtol * Math.abs(expected[at])))
      throw new Error(`${name} is wrong`);
    const [run, start] = [
      [weftMs, peerMs],
      [weftStartMs, peerStartMs],
    ].map((pair) => pair.map(Math.round));
    const error = errors.reduce((a, b) => Math.max(a, b)).toExponential(0);
    console.log(`| ${[name, place, device, ...run, `${speed.toFixed(2)}×`, ...start, error].join(" | ")} |`);
  }
}
console.log(`\nThe peer is onnxruntime-web ${ort.env.versions.web}; a speed over 1× is ours ahead.`);
