// Embeds texts of mixed lengths in Chromium beside transformers.js, in f32, and prints the ratios.
// The argument is a node_modules that has @huggingface/transformers.

import { parseArgs } from "node:util";

import { ISOLATED, withPage } from "../test/support.js";

const MODEL = "Xenova/all-MiniLM-L6-v2";
const WORDS =
  "Angela Merkel flew from Berlin to New York on Tuesday, where the central bank had raised its rates again. "
    .repeat(8)
    .split(" ");
/** From 4 words to 130, most of them short, in no order. */
const TEXTS = Array.from({ length: 32 }, (_, at) => WORDS.slice(0, 4 * 32.5 ** (((at * 13) % 32) / 31)).join(" "));

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { runs: { type: "string", default: "5" } },
});
const folders = {
  "/peer": `${positionals[0]}/@huggingface/transformers/dist`,
  "/ort": `${positionals[0]}/onnxruntime-web/dist`,
};

async function inPage({ model, texts, threads, runs }) {
  const [weft, peer] = [await import("/dist/index.js"), await import("/peer/transformers.min.js")];
  weft.configure({ threads, hubUrl: "/fixtures/hub" });
  Object.assign(peer.env, { remoteHost: `${globalThis.location.origin}/fixtures/hub/`, useBrowserCache: false });
  const wasmPaths = { mjs: "/ort/ort-wasm-simd-threaded.mjs", wasm: "/ort/ort-wasm-simd-threaded.wasm" };
  Object.assign(peer.env.backends.onnx.wasm, { numThreads: threads, wasmPaths });
  const embedders = [
    await weft.pipeline("feature-extraction", model, { device: "cpu" }),
    await peer.pipeline("feature-extraction", model, { device: "wasm", dtype: "fp32" }),
  ];
  const [rounds, results] = [[], []];
  for (let round = 0; round <= runs; round++) {
    const times = [];
    for (const [side, embed] of embedders.entries()) {
      const start = performance.now();
      results[side] = (await embed(texts, { pooling: "mean", normalize: true })).data;
      times.push(performance.now() - start);
    }
    rounds.push(times);
  }
  const error = Math.max(...results[0].map((value, at) => Math.abs(value - results[1][at])));
  return { device: embedders[0].device.name, rounds: rounds.slice(1), error };
}

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

console.log("| Build | ms | transformers.js, ms | Speed |\n|---|---|---|---|");
for (const threads of [1, 2]) {
  const work = { model: MODEL, texts: TEXTS, threads, runs: Number(values.runs) };
  const { device, rounds, error } = await withPage({ folders, headers: ISOLATED }, (page) =>
    page.evaluate(inPage, work),
  );
  if (!(error <= 2e-4)) throw new Error(`the embeddings differ by ${error}`);
  const times = [0, 1].map((side) => Math.round(median(rounds.map((round) => round[side]))));
  console.log(
    `| ${[device, ...times].join(" | ")} | ${median(rounds.map(([ours, peer]) => peer / ours)).toFixed(2)}× |`,
  );
}
