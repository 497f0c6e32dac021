// Prints the longest time for which each kind of work keeps a page's other tasks waiting, on wasm in Chromium.
//   node long-tasks.js FILE...      Each is a model for `load`, or a GGUF file, which also reads a prompt.

import { basename, dirname, resolve } from "node:path";

import { WEB, withPage } from "../test/support.js";

const PROMPT_TOKENS = 512;

async function measure([url, promptTokens]) {
  const [weft, { longestTask }] = [await import("/dist/index.js"), await import("/test/in-page.js")];
  let loaded;
  if (url.endsWith(".gguf")) {
    const load = await longestTask(async () => (loaded = await weft.loadTokenGenerator(url, { device: "cpu" })));
    const prompt = Array.from({ length: promptTokens }, (_, at) => 100 + at);
    return { load, run: await longestTask(() => Array.fromAsync(loaded.generate(prompt, { maxTokens: 4 }))) };
  }
  const load = await longestTask(async () => (loaded = await weft.load(url, { device: "cpu" })));
  await weft.ready();
  const sizes = (shape) => shape.map((size, axis) => (typeof size === "number" ? size : axis ? 128 : 1));
  const inputs = Object.fromEntries(
    loaded.inputs.map(({ name, shape, dtype }) => [name, weft.ones(sizes(shape), dtype)]),
  );
  return { load, run: await longestTask(() => loaded.run(inputs)) };
}

console.log("| Model | Loading, ms | Running, ms |\n|---|---|---|");
for (const file of process.argv.slice(2).map((path) => resolve(path))) {
  const folders = { "/test": `${WEB}test`, "/models": dirname(file) };
  const { load, run } = await withPage({ folders }, (page) =>
    page.evaluate(measure, [`/models/${basename(file)}`, PROMPT_TOKENS]),
  );
  console.log(`| ${basename(dirname(file))}/${basename(file)} | ${Math.round(load)} | ${Math.round(run)} |`);
}
