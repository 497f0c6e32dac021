// Pipelines in Node and in Chromium, against what transformers gave.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import { configure, load, pipeline } from "../dist/node.js";
import { cases, FIXTURES, noChromium, serve, WEB, withPage } from "./support.js";

const PYTHON = `${WEB}../tests/python/`;
const recorded = (file) => JSON.parse(readFileSync(`${PYTHON}${file}`, "utf8"));
const RESULTS = recorded("pipelines.json");
const PROJECTIONS = recorded("side_files.json")["old CLIP"].projections;
const [MINILM, WHISPER] = ["Xenova/all-MiniLM-L6-v2", "Xenova/whisper-tiny"];
/** Those of tests/python/pipeline_cases.py. */
const TEXTS = [
  "A cat sleeps.",
  "The central bank raised interest rates on Tuesday. ".repeat(6),
  "Ünïcödé 猫, twice!",
  "No.",
];

const tokens = [];
const gated = (request, response) => {
  tokens.push(request.headers.authorization);
  response.writeHead(401).end();
};
const routes = { "/fixtures/hub/team/gated/resolve/main/config.json": gated, "/elsewhere/config.json": gated };
const hub = await serve({ routes });
after(hub.close);
configure({ hubUrl: `${hub.url}/fixtures/hub`, hubToken: "made-up" });

function assertClose(found, expected, tolerance) {
  assert.equal(found.length, expected.length);
  expected.forEach((value, at) => assert.ok(Math.abs(found[at] - value) <= tolerance, `${found} is not ${expected}`));
}

/** The record has a few evenly spaced values. */
function assertEmbeddings({ dims, data }) {
  assert.deepEqual(dims, RESULTS.embeddings.shape);
  const step = Math.floor(data.length / 7);
  assertClose(
    [...data].filter((_, at) => at % step === 0),
    RESULTS.embeddings.values,
    2e-4,
  );
}

test("a hub name gives the embeddings of sentence-transformers, and calls take turns", async () => {
  const embed = await pipeline("sentence-embedding", MINILM);
  const [all, first] = await Promise.all([TEXTS, TEXTS[0]].map((texts) => embed(texts, { normalize: true })));
  assertEmbeddings(all);
  assertClose(first.tolist(), all.tolist()[0], 1e-5);

  await assert.rejects(embed("a", { topk: 1 }), { kind: "unsupported", message: /topk.*batch_size/s });
  await assert.rejects(embed(7), { kind: "invalid-input", message: /7 is not a text/ });
  await assert.rejects(embed(TEXTS, { signal: AbortSignal.abort() }), { name: "AbortError" });
  assertEmbeddings(await embed(TEXTS, { normalize: true }));
  embed.dispose();
  await assert.rejects(embed("a"), /disposed/);
});

test("a repository without an export runs from its safetensors", async () => {
  const embed = await pipeline("sentence-embedding", "sentence-transformers/all-MiniLM-L6-v2");
  assertEmbeddings(await embed(TEXTS, { normalize: true }));
  embed.dispose();
});

test("load takes a hub name", async () => {
  const model = await load(`hf:${MINILM}`);
  assert.equal(model.outputs[0].name, "last_hidden_state");
  model.dispose();
});

test("a folder's decoder gives the tokens of ONNX Runtime, and stops at a text", async () => {
  const { prompt, tokens } = cases("decoder");
  const words = (ids) => ids.filter((id) => id > 2).map((id) => `w${id - 3}`);
  const generate = await pipeline("text-generation", `${FIXTURES}decoder`);
  const continued = async (options) => {
    const greedy = { do_sample: false, max_new_tokens: tokens.length, return_full_text: false };
    const [{ generated_text: text }] = await generate(words(prompt).join(" "), { ...greedy, ...options });
    return text.trim().split(" ");
  };
  const expected = words(tokens);
  assert.deepEqual(await continued({}), expected);
  const pieces = [];
  await continued({ streamer: (piece) => pieces.push(piece.trim()) });
  assert.deepEqual(pieces, expected);
  await assert.rejects(generate(["a", "b"], { streamer() {} }), /several texts/);
  const stopped = expected.slice(0, expected.findIndex((word) => word.includes(expected[3])) + 1);
  assert.deepEqual(await continued({ stop_strings: [expected[3]], eos_token_id: 0 }), stopped);
  generate.dispose();
});

test("a file that cannot be decoded is named, and the pipeline goes on", async () => {
  const digest = await pipeline("image-feature-extraction", `${FIXTURES}digest`);
  const refusal = { kind: "invalid-file", message: /speech.wav.*not a PNG or JPEG/s };
  await assert.rejects(digest(`${PYTHON}samples/speech.wav`), refusal);
  const file = readFileSync(`${FIXTURES}digest/noise.png`);
  await assert.rejects(digest(file.subarray(0, 200)), { kind: "invalid-file" });
  assertClose((await digest(file)).data, PROJECTIONS, 1e-4);
  digest.dispose();
});

test("what cannot be loaded is refused with the remedy, and the token goes to the hub alone", async () => {
  await assert.rejects(pipeline("translation", MINILM), /no task "translation"/);
  await assert.rejects(pipeline("fill-mask", MINILM, { dtype: "q3" }), /dtype is "q3".*q4f16/s);
  await assert.rejects(pipeline("fill-mask", MINILM, { dtype: "q4" }), /model_q4.onnx.*ONNX export/s);
  await assert.rejects(pipeline("image-classification", MINILM), /takes no pictures/);
  await assert.rejects(pipeline("text-classification", "team/gated"), { kind: "io", message: /401.*hubToken/s });
  await assert.rejects(pipeline("text-classification", `${hub.url}/elsewhere`), /401/);
  assert.deepEqual(tokens, ["Bearer made-up", undefined]);
});

test("a page embeds texts, prepares pictures and hears speech, and fetches on demand", { skip: noChromium }, () =>
  withPage({ folders: { "/samples": `${PYTHON}samples` } }, async (page, server) => {
    const fetched = () => server.requests.filter((path) => path.endsWith(".wasm")).sort();
    await page.evaluate(async () => {
      globalThis.weft = await import("/dist/index.js");
      globalThis.weft.configure({ hubUrl: "/fixtures/hub" });
      await globalThis.weft.ready();
    });
    const engine = ["-cpu", "-ops", "-rare", ""].map((chunk) => `/dist/relaxed${chunk}.wasm`);
    assert.deepEqual(fetched(), engine);

    const embeddings = await page.evaluate(
      async ([model, texts]) => {
        const embed = await globalThis.weft.pipeline("feature-extraction", model);
        const { dims, data } = await embed(texts, { pooling: "mean", normalize: true });
        return { dims, data: [...data] };
      },
      [MINILM, TEXTS],
    );
    assertEmbeddings(embeddings);
    assert.deepEqual(fetched(), [...engine, "/dist/tasks.wasm"]);

    const digests = await page.evaluate(async (url) => {
      const digest = await globalThis.weft.pipeline("image-feature-extraction", "/fixtures/digest");
      const file = await (await fetch(url)).blob();
      return (await digest([url, file, await createImageBitmap(file)])).map(({ data }) => [...data]);
    }, "/fixtures/digest/noise.png");
    assert.equal(digests.length, 3);
    for (const found of digests) assertClose(found, PROJECTIONS, 1e-4);

    const heard = await page.evaluate(async (model) => {
      const transcribe = await globalThis.weft.pipeline("automatic-speech-recognition", model);
      return transcribe("/samples/speech.wav", { return_timestamps: true, return_language: true });
    }, WHISPER);
    assert.deepEqual(heard, RESULTS.speech);
  }),
);
