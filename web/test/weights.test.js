// Where a model's weights are held. This file has a process of its own, since wasm's memory never shrinks.

import assert from "node:assert/strict";
import { test } from "node:test";

import { InferenceSession, Tensor as OrtTensor } from "onnxruntime-web";
import { configure, load, memory, scope, tensor } from "tensorweft";

import { reservedBytes } from "../dist/diagnostics.js";

// The sizes below are those of one thread.
configure({ threads: 1 });

const MB = 1e6;
const [FLOAT, INT32] = [1, 6];

const varint = (number) => (number < 128 ? [number] : [(number % 128) + 128, ...varint(Math.floor(number / 128))]);

/** A protocol buffer, of a field number and a value for each field. */
function message(...fields) {
  const parts = fields.flatMap(([number, value]) => {
    if (typeof value === "number") return [Buffer.from([...varint(8 * number), ...varint(value)])];
    const bytes = typeof value === "string" ? Buffer.from(value) : value;
    return [Buffer.from([...varint(8 * number + 2), ...varint(bytes.length)]), bytes];
  });
  return Buffer.concat(parts);
}

function port(name, dtype, shape) {
  const dims = shape?.map((size) => [1, message([typeof size === "number" ? 1 : 2, size])]);
  return message([1, name], [2, message([1, message([1, dtype], ...(dims ? [[2, message(...dims)]] : []))])]);
}

/** An embedding table of `rows`, and `depth` dense layers. Without `idsShape`, each rank of ids is a new program. */
function seededModel({ rows, width, depth, idsShape, isExternal = false }) {
  let seed = 1;
  const [graph, external] = [[], []];
  const weight = (name, shape, scale) => {
    const values = new Float32Array(shape[0] * shape[1]);
    for (let at = 0; at < values.length; at++) {
      seed = (Math.imul(seed, 1664525) + 1013904223) | 0;
      values[at] = (scale * seed) / 2 ** 31;
    }
    const bytes = Buffer.from(values.buffer);
    const place = { location: "weights.bin", offset: external.reduce((sum, part) => sum + part.length, 0) };
    const entries = Object.entries(place).map(([key, value]) => [13, message([1, key], [2, String(value)])]);
    const data = isExternal ? [...entries, [14, 1]] : [[9, bytes]];
    if (isExternal) external.push(bytes);
    graph.push([5, message(...shape.map((size) => [1, size]), [2, FLOAT], [8, name], ...data)]);
    return name;
  };
  const node = (op, inputs, output) => {
    graph.push([1, message(...inputs.map((input) => [1, input]), [2, output], [4, op])]);
    return output;
  };
  let x = node("Gather", [weight("table", [rows, width], 1), "ids"], "embedded");
  for (let layer = 0; layer < depth; layer++) {
    let matrix = weight(`matrix${layer}`, [width, width], 2 / Math.sqrt(width));
    // Folding this makes a further array, which must not stay either.
    if (layer % 4 === 0) matrix = node("Neg", [matrix], `negated${layer}`);
    x = node("Tanh", [node("MatMul", [x, matrix], `product${layer}`)], layer + 1 < depth ? `active${layer}` : "y");
  }
  graph.push([2, "seeded"], [11, port("ids", INT32, idsShape)], [12, port("y", FLOAT)]);
  return { file: message([1, 8], [7, message(...graph)], [8, message([2, 17])]), weights: Buffer.concat(external) };
}

async function assertAgrees(model, session, ids, shape) {
  const expected = (await session.run({ ids: new OrtTensor(Int32Array.from(ids), shape) })).y.data;
  const outputs = await scope(() => model.run({ ids: tensor(ids, shape, "i32") }));
  const found = await outputs.y.data();
  outputs[Symbol.dispose]();
  assert.equal(found.length, expected.length);
  assert.ok(expected.some((value) => Math.abs(value) > 0.1));
  assert.ok(found.every((value, at) => Math.abs(value - expected[at]) < 1e-4));
}

test("wasm holds a model's weights once, and the file keeps only those that were folded into others", async () => {
  const { file } = seededModel({ rows: 4096, width: 1024, depth: 24, idsShape: ["batch"] });
  const session = await InferenceSession.create(file);
  const model = await load(file);
  await assertAgrees(model, session, [0, 4095], [2]);
  await assertAgrees(model, session, [7, 2000, 300, 1, 9], [5]);
  const reserved = await reservedBytes();
  assert.ok(reserved < 1.15 * file.length + 40 * MB, `${reserved} bytes of wasm for a file of ${file.length}`);
  assert.ok(memory().cpuBytes < 1.02 * file.length);
  assert.ok(memory().fileBytes < 0.25 * file.length, JSON.stringify(memory()));
  model.dispose();
  assert.equal(memory().fileBytes, 0);
  assert.ok(memory().cpuBytes < MB);
});

for (const isExternal of [false, true]) {
  test(`a later program and an export read ${isExternal ? "external" : "the file's"} weights again`, async () => {
    const sizes = { rows: 4096, width: 256, depth: 3 };
    const session = await InferenceSession.create(seededModel(sizes).file);
    const { file, weights } = seededModel({ ...sizes, isExternal });
    const model = await load(file, { externalData: { "weights.bin": weights } });
    // The caller's bytes are its own again.
    file.fill(0);
    weights.fill(0);
    await assertAgrees(model, session, [0, 4095], [2]);
    await assertAgrees(model, session, [7, 2000, 300, 1], [2, 2]);
    const before = memory().cpuBytes;
    const exported = await model.export();
    assert.ok(memory().cpuBytes < before + 1e5);
    await assertAgrees(model, await InferenceSession.create(exported), [1, 1023, 1024, 2048, 4000], [5]);
    model.dispose();
    assert.equal(memory().fileBytes, 0);
  });
}
