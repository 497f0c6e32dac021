// Times the text-generation pipeline on wasm beside wllama in Chromium, on one GGUF file and one thread.
//   node language-models.js NODE_MODULES FILE      The folder has @wllama/wllama.

import { readFileSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";

import { WEB, withPage } from "../test/support.js";

const [modules, file] = process.argv.slice(2).map((path) => resolve(path));
const TEXT = readFileSync(`${WEB}../docs/architecture.md`, "utf8").replace(/[^\w .,]+/g, " ");
const [ROUNDS, PROMPT_LETTERS, NEW_TOKENS] = [3, 600, 32];

/** In the page: each library's speeds in each round, which has a prompt of its own so that no KV cache serves it. */
async function measure([url, prompts, newTokens]) {
  const { pipeline } = await import("/dist/index.js");
  const { Wllama } = await import("/peer/index.js");
  const ours = await pipeline("text-generation", url, { device: "cpu" });
  const theirs = new Wllama({ default: "/peer/wasm/wllama.wasm" }, { suppressNativeLog: true });
  await theirs.loadModel([await (await fetch(url)).blob()], { n_ctx: 1024, n_threads: 1, n_gpu_layers: 0 });
  const rounds = [];
  for (const prompt of prompts) {
    const times = [performance.now()];
    let promptTokens;
    const note = (tokens) => {
      promptTokens ??= tokens.length;
      times.push(performance.now());
    };
    const options = { do_sample: false, max_new_tokens: newTokens, return_full_text: false, logits_processor: note };
    const [{ generated_text: text }] = await ours(prompt, options);
    const { timings, choices } = await theirs.createCompletion({ prompt, max_tokens: newTokens, temperature: 0 });
    if (timings.cache_n + timings.prompt_n !== promptTokens) throw new Error("the two tokenise the prompt differently");
    rounds.push({
      prompt: [(1e3 * promptTokens) / (times[1] - times[0]), timings.prompt_per_second],
      decoding: [(1e3 * (times.length - 2)) / (times.at(-1) - times[1]), timings.predicted_per_second],
      texts: [text, choices[0].text],
    });
  }
  return rounds;
}

const folders = { "/peer": `${modules}/@wllama/wllama/esm`, "/models": dirname(file) };
// The first round warms both up.
const prompts = Array.from({ length: ROUNDS + 1 }, (_, at) => TEXT.substr(3000 * (at + 1), PROMPT_LETTERS).trim());
await withPage({ folders }, async (page) => {
  const rounds = (await page.evaluate(measure, [`/models/${basename(file)}`, prompts, NEW_TOKENS])).slice(1);
  for (const phase of ["prompt", "decoding"]) {
    const sorted = rounds.map((round) => round[phase]).sort((a, b) => a[0] / a[1] - b[0] / b[1]);
    const [ours, theirs] = sorted[ROUNDS >> 1];
    console.log(`${phase}: ${ours.toFixed(1)} / ${theirs.toFixed(1)} tokens a second, ${(ours / theirs).toFixed(2)}×`);
  }
  for (const { texts } of rounds) console.log(JSON.stringify(texts));
});
