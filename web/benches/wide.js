// Runs the wide benchmark's models on wasm in Chromium beside onnxruntime-web, and prints the worst first.
//   node wide.js FOLDER [MODEL]...      The folder is that of benches/wide_set.

import { readdirSync, readFileSync } from "node:fs";
import { parseArgs } from "node:util";

import { ISOLATED, WEB, withPage } from "../test/support.js";

/** As shares of the largest output, as in benches/wide.py. */
const TOLERANCES = { f32: 1e-3, f16: 3e-2, int8: 3e-2, "dynamic int8": 3e-2 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seconds: { type: "string", default: "2" }, threads: { type: "string", default: "1" } },
});
const [root, ...chosen] = positionals;

/** The arrays of an .npz file that is not compressed, as their places in it. */
function arraysIn(path) {
  const header = /PK\x03\x04[^]{26}([^]+?)\.npy[^]*?\x93NUMPY[^]*?'<(f4|i8)'.*?'shape': \((.*?)\).*\n/g; // eslint-disable-line no-control-regex
  return [...readFileSync(path, "latin1").matchAll(header)].map((found) => {
    const [whole, name, type, shape] = found;
    return { name, type, shape: shape.match(/\d+/g).map(Number), start: found.index + whole.length };
  });
}

async function inPage({ name, arrays, threads, seconds, tolerance }) {
  const runtimes = { weft: await import("/dist/index.js"), ort: await import("/ort/ort.wasm.min.mjs") };
  runtimes.weft.configure({ threads });
  const fetched = async (file) => (await fetch(`/models/${name}/${file}`)).arrayBuffer();
  const [model, stored] = [await fetched("model.onnx"), await fetched("inputs.npz")];
  const inputs = arrays.map(({ name, type, shape, start }) => {
    const [dtype, View] = type === "i8" ? ["i64", BigInt64Array] : ["f32", Float32Array];
    const end = start + shape.reduce((product, size) => product * size, View.BYTES_PER_ELEMENT);
    return [name, { dtype, shape, data: new View(stored.slice(start, end)) }];
  });
  const { timeInterleaved } = await import("/benches/interleaved.js");
  const timed = await timeInterleaved(runtimes, new Uint8Array(model), Object.fromEntries(inputs), {
    threads,
    seconds,
  });
  const { found, expected, ...times } = timed;
  const errorOf = (values, exact) => {
    const largest = (of) => exact.reduce((most, value, at) => Math.max(most, Math.abs(of(Number(value), at))), 0);
    return largest((value, at) => value - Number(values[at])) / largest((value) => value);
  };
  if (errorOf(found, expected) <= tolerance) return { ...times, error: errorOf(found, expected), allowed: tolerance };
  // The peer's optimisations move an int8 model's results too, so both are held to the peer without them.
  const { InferenceSession, Tensor } = runtimes.ort;
  const plain = await InferenceSession.create(new Uint8Array(model), { graphOptimizationLevel: "disabled" });
  const feed = Object.fromEntries(inputs.map(([name, { data, shape }]) => [name, new Tensor(data, shape)]));
  const exact = [...Object.values(await plain.run(feed))[0].data];
  return { ...times, error: errorOf(found, exact), allowed: Math.max(tolerance, 2 * errorOf(expected, exact)) };
}

const folders = { "/benches": `${WEB}benches`, "/ort": `${WEB}node_modules/onnxruntime-web/dist`, "/models": root };
const rows = [];
for (const name of chosen.length ? chosen : readdirSync(root)) {
  const { precision } = JSON.parse(readFileSync(`${root}/${name}/entry.json`, "utf8"));
  const work = {
    name,
    tolerance: TOLERANCES[precision],
    arrays: arraysIn(`${root}/${name}/inputs.npz`),
    threads: Number(values.threads),
    seconds: Number(values.seconds),
  };
  const { weftMs, peerMs, speed, error, allowed } = await withPage({ folders, headers: ISOLATED }, (page) =>
    page.evaluate(inPage, work),
  );
  const differs = !(error <= allowed);
  if (differs) process.exitCode = 1;
  const cells = [
    `\`${name}\``,
    weftMs.toPrecision(3),
    peerMs.toPrecision(3),
    `${speed.toFixed(2)}×`,
    error.toExponential(0),
  ];
  rows.push({ speed, text: `| ${cells.join(" | ")}${differs ? ", too far" : ""} |` });
  console.error(rows.at(-1).text);
}
console.log("| Model | ms | onnxruntime-web, ms | Speed | Difference |\n|---|---|---|---|---|");
for (const { text } of rows.sort((a, b) => a.speed - b.speed)) console.log(text);
const mean = Math.exp(rows.reduce((sum, { speed }) => sum + Math.log(speed), 0) / rows.length);
console.log(`\nThe geometric mean of ${rows.length} is ${mean.toFixed(2)}×.`);
