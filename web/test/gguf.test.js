// GGUF files in Node, against llama.cpp and its `gguf` package.

import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { test } from "node:test";

import { load, loadTokenGenerator, memory, pipeline, scope, tensor } from "../dist/node.js";
import { cases, FIXTURES, WEB } from "./support.js";

const RECORDED = JSON.parse(readFileSync(`${WEB}../tests/python/gguf.json`, "utf8"));
const { tokens, texts, formats } = cases("gguf");
const path = (name) => `${FIXTURES}gguf/${name}.gguf`;
const SPLIT = path("llama-00001-of-00002");

/** A row for each token. */
async function logits(source, options = {}) {
  const model = await load(source, options);
  const input = (values) => tensor(values, [1, tokens.length], "i64");
  const outputs = await scope(() =>
    model.run({ input_ids: input(tokens), attention_mask: input(tokens.map(() => 1)) }),
  );
  const [values, width] = [await outputs.logits.data(), outputs.logits.shape[2]];
  outputs[Symbol.dispose]();
  model.dispose();
  return tokens.map((_, row) => [...values.subarray(row * width, (row + 1) * width)]);
}

function relativeError(found, expected) {
  const [ours, theirs] = [found.flat(), expected.flat()];
  return Math.hypot(...ours.map((value, at) => value - theirs[at])) / Math.hypot(...theirs);
}

test("a whole file and a split one give the logits of llama.cpp", async () => {
  for (const [name, source] of Object.entries({ llama: SPLIT, gemma3: readFileSync(path("gemma3")) })) {
    const rows = await logits(source);
    const sampled = [0, 11, -1].map((row) => rows.at(row).filter((_, at) => at % 40 === 0));
    assert.ok(relativeError(sampled, RECORDED.logits[name]) < 2e-3, name);
  }
});

test("each format gives what its weights do as floats, and so does quantising those", async () => {
  for (const name of formats) {
    const expected = await logits(path(`${name}-widened`));
    assert.ok(relativeError(await logits(path(name)), expected) < 0.04, name);
  }
  const floats = path("Q6_K-widened");
  const error = relativeError(await logits(floats, { quantise: 8 }), await logits(floats));
  assert.ok(error > 1e-3 && error < 0.04, `${error}`);
});

test("packed blocks leave the file, and guesses change no token", async () => {
  const generator = await loadTokenGenerator(path("Q4_K"));
  const generated = async (options) => {
    const made = [];
    for await (const token of generator.generate([9, 40, 9, 40, 9], { maxTokens: 30, ...options })) made.push(token);
    return made;
  };
  assert.deepEqual(await generated({ promptLookup: 7 }), await generated({}));
  assert.deepEqual(await generated({ minP: 1 }), await generated({}));
  // Small weights stay.
  assert.ok(memory().fileBytes < 0.4 * statSync(path("Q4_K")).size, JSON.stringify(memory()));
  await assert.rejects(generator.generate(Array(200).fill(9)).next(), /200 tokens.*room for 128/);
  generator.dispose();
});

test("a pipeline has the file's tokenizer and chat template", async () => {
  const generate = await pipeline("text-generation", SPLIT);
  const prompts = [];
  const options = { max_new_tokens: 1, logits_processor: (ids) => prompts.push([...ids]) };
  for (const text of texts) await generate(text, options);
  assert.deepEqual(prompts, RECORDED.tokens.smollm);
  const [{ generated_text: chat, logprobs }] = await generate([{ role: "user", content: "a" }], {
    ...options,
    logprobs: 1,
  });
  assert.deepEqual([chat.length, prompts.at(-1)[0], logprobs.length], [2, 1, 1]);
  await assert.rejects(generate("a", { json_schema: {} }), /only the native libraries/);
  generate.dispose();
  await assert.rejects(load(readFileSync(path("Q4_0")).subarray(0, 30000)), {
    kind: "invalid-file",
    message: /cut off/,
  });
});
