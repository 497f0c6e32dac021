// TensorFlow's formats in the package, which a module of their own turns into ONNX.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import { load, loadLayer, tensor } from "tensorweft";

import { FIXTURES, noChromium, notFullTier, serve, WEB, withPage } from "./support.js";

/** Made by tests/python/tf_cases, in the full tier. */
const CASES = `${WEB}../.cache/tensorflow`;
const TOLERANCE = 5e-4;

const dense = (name) => ({ class_name: "Dense", config: { name, batch_input_shape: [null, 2], use_bias: false } });
const layers = (list) =>
  JSON.stringify({
    modelTopology: { class_name: "Sequential", config: { layers: list } },
    weightsManifest: [{ paths: ["a.bin", "b.bin"], weights: [{ name: "y/kernel", shape: [2, 1], dtype: "float32" }] }],
  });
const send = (body) => (_, response) => response.end(body);
const routes = {
  "/small/model.json": send(layers([dense("y")])),
  "/small/lambda.json": send(layers([dense("y"), { class_name: "Lambda", config: { name: "own" } }])),
  "/small/a.bin": send(Buffer.from(Float32Array.of(10).buffer)),
  "/small/b.bin": send(Buffer.from(Float32Array.of(1).buffer)),
  "/alone/model.json": send(layers([dense("y")])),
};
const server = await serve({ routes });
after(server.close);

test("a TF.js model loads by URL, with its shards", async () => {
  const model = await load(`${server.url}/small/model.json`);
  const { y } = await model.run({ y_input: tensor([[2, 3]]) });
  assert.deepEqual([...(await y.data())], [23]);
  assert.equal(typeof (await loadLayer(`${server.url}/small/model.json`)), "function");
});

test("what is wrong with a model is named", async () => {
  const refused = (source, options, kind, message) => assert.rejects(load(source, options), { kind, message });
  await refused(`${server.url}/small/lambda.json`, {}, "unsupported", /Lambda.*layer "own"/);
  await refused(`${server.url}/alone/model.json`, {}, "io", /alone\/a\.bin.*404/);
  await refused(Buffer.from(layers([dense("y")])), {}, "io", /externalData: \{ "a\.bin"/);
  await refused(`${server.url}/small/model.json`, { signature: "a" }, "invalid-input", /a TF\.js model has none/);
  await refused(`${FIXTURES}layer/model.onnx`, { outputs: ["a"] }, "invalid-input", /none of TensorFlow's formats/);
  await refused(`${FIXTURES}layer/model.onnx`, { inputs: "a" }, "invalid-input", /give an array of names/);
});

test("a page downloads the module only for such a model", { skip: noChromium }, () =>
  withPage({ routes }, async (page, { requests }) => {
    const fetched = async (url) => {
      await page.evaluate(async (url) => void (await (await import("/dist/index.js")).load(url)), url);
      return requests.filter((path) => path === "/dist/tensorflow.wasm").length;
    };
    const [onnx, small] = ["/fixtures/layer/model.onnx", "/small/model.json"];
    assert.deepEqual([await fetched(onnx), await fetched(small), await fetched(small)], [0, 1, 1]);
  }),
);

/** The f32 arrays of an archive that `numpy.savez` wrote, by name. */
function arraysOf(path) {
  const [file, arrays] = [readFileSync(path), {}];
  const entries = /PK\x03\x04[^]{26}([^]+?)\.npy[^]*?\x93NUMPY[^]*?'<f4'.*?'shape': \((.*?)\).*\n/g; // eslint-disable-line no-control-regex
  for (const found of file.toString("latin1").matchAll(entries)) {
    const [shape, start] = [found[2].match(/\d+/g).map(Number), found.index + found[0].length];
    const length = shape.reduce((product, size) => product * size);
    arrays[found[1]] = { shape, data: Array.from({ length }, (_, at) => file.readFloatLE(start + 4 * at)) };
  }
  return arrays;
}

for (const [name, file] of [
  ["tfjs/human_blazeface", "model.json"],
  ["lite/mediapipe_face_detection_short_range", "model.tflite"],
  ["tuning/classifier_saved", "model/saved_model.pb"],
  ["tuning/classifier_keras", "model.keras"],
  ["keras_files/sequential_2_h5", "model.h5"],
]) {
  test(`${name} is right in Chromium`, { skip: notFullTier || noChromium }, () =>
    withPage({ folders: { "/case": `${CASES}/${name}` } }, async (page) => {
      const [inputs, expected] = ["input", "output"].map((kind) => arraysOf(`${CASES}/${name}/${kind}_0.npz`));
      const run = async ([url, given]) => {
        const { load, tensor } = await import("/dist/index.js");
        const tensors = Object.entries(JSON.parse(given)).map(([key, { data, shape }]) => [key, tensor(data, shape)]);
        const outputs = Object.entries(await (await load(url)).run(Object.fromEntries(tensors)));
        return Object.fromEntries(await Promise.all(outputs.map(async ([key, y]) => [key, [...(await y.data())]])));
      };
      const found = await page.evaluate(run, [`/case/${file}`, JSON.stringify(inputs)]);
      assert.deepEqual(Object.keys(found).sort(), Object.keys(expected).sort());
      for (const [output, { data }] of Object.entries(expected)) {
        const allowed = TOLERANCE * Math.max(...data.map(Math.abs));
        assert.equal(found[output].length, data.length);
        assert.equal(
          data.findIndex((value, at) => !(Math.abs(found[output][at] - value) <= allowed)),
          -1,
          output,
        );
      }
    }),
  );
}
