// Gradients and training, in Node and in Chromium, and the example that draws its loss.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { buildSync } from "esbuild";
import { InferenceSession, Tensor as OrtTensor } from "onnxruntime-web";
import {
  createTrainer,
  evalAll,
  grad,
  layers,
  load,
  loadLayer,
  memory,
  ready,
  scope,
  tensor,
  valueAndGrad,
} from "tensorweft";

import { ISOLATED, noChromium, WEB, withPage } from "./support.js";

await ready();
const points = Array.from({ length: 120 }, (_, at) => [Math.sin(at * at), Math.cos(3 * at)]);
const labels = points.map(([a, b]) => Number(a * b > 0));
const [x, y] = [tensor(points), tensor(labels, undefined, "i32")];
const values = async (result) => [...(await result.data())];

function perceptron(options) {
  const hidden = [layers.dense(16), layers.batchNorm(), (input) => input.relu(), layers.dropout(0.05)];
  return createTrainer(layers.sequential(...hidden, layers.dense(2)), [x], {
    optimizer: { rate: { rate: 0.05, decay: "cosine", steps: 80 } },
    ...options,
  });
}

test("gradients nest and stop, and leave no tensor behind", async () => {
  const [at, before] = [tensor([1, 2]), memory().tensors];
  const slope = (point) => grad((inner) => inner.pow(3).sum(), [point])[0];
  const { value, gradients } = valueAndGrad((a, b) => slope(a).mul(b.stopGradient()).sum(), [at, at]);
  await evalAll([value, ...gradients]);
  assert.deepEqual(await Promise.all([value, ...gradients].map(values)), [[27], [6, 24], [0, 0]]);
  assert.equal(memory().tensors, before + 3);
  assert.throws(() => grad((input) => input, [at]), { message: /a gradient is of one number/ });
  assert.throws(() => grad(() => 3, [at]), { message: /the result of the function is 3/ });
});

test("a net learns, resumes with the same bits, and scores the same in onnxruntime-web", async () => {
  const [whole, broken, resumed] = await Promise.all([1, 1, 2].map((seed) => perceptron({ seed })));
  const history = await whole.fit([x], y, { epochs: 20, validation: { inputs: [x], targets: y } });
  const { accuracy } = history.at(-1).validation;
  assert.ok(accuracy > 0.9, String(accuracy));

  const stop = new AbortController();
  const onStep = () => void (broken.steps === 10 && stop.abort());
  await assert.rejects(broken.fit([x], y, { epochs: 20, signal: stop.signal, onStep }), { name: "AbortError" });
  await resumed.restore(await broken.save());
  assert.equal((await resumed.fit([x], y, { epochs: 20 }))[0].number, 3);
  assert.deepEqual(await resumed.save(), await whole.save());

  const session = await InferenceSession.create(await whole.export());
  const { output } = await session.run({ input: new OrtTensor(Float32Array.from(points.flat()), [120, 2]) });
  const right = labels.filter((label, at) => Number(output.data[2 * at + 1] > output.data[2 * at]) === label);
  assert.ok(Math.abs(right.length / 120 - accuracy) < 1e-6);
});

test("recurrent layers, transposed convs and several outputs give the same in onnxruntime-web", async () => {
  const series = x.reshape([20, 3, 4]);
  const network = (input, pass) => {
    const halved = pass.apply("down", layers.conv(2, 3, { stride: 2, padding: "same" }), input);
    const doubled = pass.apply("up", layers.convTranspose(3, 3, { stride: 2, padding: 1, outputPadding: 1 }), halved);
    pass.output("enlarged", layers.upsample(2, { linear: true })(doubled, pass));
    const states = pass.apply("lstm", layers.lstm(4, { bidirectional: true }), input);
    return pass.apply("gru", layers.gru(2, { finalState: true }), states);
  };
  const classWeights = [1, 3];
  const loss = [
    [1, { name: "crossEntropy", ignoreLabel: -1, classWeights }],
    [0.5, "meanAbsoluteError"],
  ];
  const trainer = await createTrainer(network, [series], { loss });
  const session = await InferenceSession.create(await trainer.export());
  const { output, enlarged } = await session.run({ input: new OrtTensor(await series.data(), series.shape) });
  const found = await Promise.all(trainer.predictAll([series]).map(values));
  assert.deepEqual(enlarged.dims, [20, 3, 8]);
  const expected = [...output.data, ...enlarged.data];
  assert.ok(found.flat().every((value, at) => Math.abs(value - expected[at]) < 1e-5));

  const classes = Array.from({ length: 20 }, (_, at) => (at % 3) - 1);
  const sum = (terms) => terms.reduce((total, term) => total + term, 0);
  const margin = (label, at) => output.data[2 * at + 1 - label] - output.data[2 * at + label];
  const each = classes.map((label, at) =>
    label < 0 ? 0 : classWeights[label] * Math.log1p(Math.exp(margin(label, at))),
  );
  const mean = sum(each) / sum(classes.map((label) => classWeights[label] ?? 0));
  const targets = [tensor(classes, undefined, "i32"), tensor(new Float32Array(480), [20, 3, 8])];
  const metrics = await trainer.step([series], targets);
  assert.ok(Math.abs(metrics.loss - mean - (0.5 * sum(enlarged.data.map(Math.abs))) / 480) < 1e-5);
  await assert.rejects(trainer.step([series], targets[0]), { message: /1 target\(s\) for 2 output/ });
});

test("batches of an async generator train as their steps do, are resumed, and can be stopped", async () => {
  const [fitted, stepped] = await Promise.all([perceptron(), perceptron()]);
  const parts = [0, 40, 80].map((start) => ({
    inputs: [tensor(points.slice(start, start + 40))],
    targets: tensor(labels.slice(start, start + 40), undefined, "i32"),
  }));
  async function* batches() {
    yield* parts;
  }
  const abort = new AbortController();
  const onStep = () => void (fitted.steps === 2 && abort.abort(), fitted.steps === 5 && fitted.stop());
  await assert.rejects(fitted.fitBatches(batches, { epochs: 9, onStep, signal: abort.signal }), { name: "AbortError" });
  const history = await fitted.fitBatches(batches, { epochs: 9, onStep });
  const losses = [];
  for (const { inputs, targets } of [...parts, ...parts.slice(0, 2)])
    losses.push((await stepped.step(inputs, targets)).loss);
  assert.equal(history.length, 2);
  assert.ok(Math.abs(history[1].training.loss - (losses[3] + losses[4]) / 2) < 1e-9);
  assert.deepEqual(await values(fitted.predict([x])), await values(stepped.predict([x])));
  await assert.rejects(
    fitted.fitBatches(() => []),
    { message: /epoch 3 has no batch/ },
  );

  assert.equal((await stepped.fit([x], y, { epochs: 9, onStep: () => stepped.stop() })).length, 1);
  assert.deepEqual([stepped.steps, stepped.epochs], [6, 1]);
});

test("a loaded model is fine-tuned, alone or under a new layer", async () => {
  const first = await createTrainer(
    layers.sequential(
      layers.dense(16),
      (input) => input.tanh(),
      layers.dense(2),
      (input) => input.softmax(),
    ),
    [x],
  );
  const layer = await loadLayer(await first.export(), { logits: true });
  const tuned = await createTrainer(layer, [x], { optimizer: { rate: 0.1 }, freeze: ["2.bias"] });
  await tuned.fit([x], y, { epochs: 30 });
  const { output } = await (await load(await tuned.export())).run({ input: x });
  assert.ok((await values(output.argmax().cast("i32").equal(y).cast("f32").mean()))[0] > 0.9);
  assert.ok((await values(output.sum(1))).every((total) => Math.abs(total - 1) < 1e-5));
  assert.deepEqual(await values(tuned.weights()["2.bias"]), [0, 0]);

  const scaled = (input, here) => here.apply("base", layer, input).mul(here.weight("gain", [2], { constant: 1 }));
  const stacked = await createTrainer(scaled, [x], { only: ["gain"], loss: (found) => found.pow(2).mean() });
  await stacked.step([x], y);
  assert.deepEqual(
    (await values(stacked.weights().gain)).map((gain) => gain.toFixed(4)),
    ["0.9990", "0.9990"],
  );
});

test("a second fit trains more, and one that was aborted trains what is left", async () => {
  const trainer = await perceptron();
  const numbers = async (options) => (await trainer.fit([x], y, options)).map((epoch) => epoch.number);
  assert.deepEqual(
    [await numbers({ epochs: 2 }), await numbers({ epochs: 2 })],
    [
      [1, 2],
      [3, 4],
    ],
  );
  const stop = new AbortController();
  await assert.rejects(numbers({ epochs: 3, signal: stop.signal, onEpoch: () => stop.abort() }));
  assert.deepEqual(await numbers({ epochs: 3 }), [6, 7]);
});

test("two layers on one scope have two sets of weights, and further inputs reach a layer", async () => {
  const names = async (a, b) =>
    Object.keys((await createTrainer((input, here) => b(a(input, here), here), [x])).weights());
  const dense = () => layers.dense(2, { bias: false });
  const one = dense();
  assert.deepEqual(await names(one, dense()), ["weight", "weight#2"]);
  assert.deepEqual(await names(one, one), ["weight"]);
  assert.deepEqual(await names(layers.sequential(dense()), layers.sequential(dense())), ["0.weight", "0.weight#2"]);

  const second = (_, here) => here.input(1).add(here.weight("zero", [], { constant: 0 }));
  const trainer = await createTrainer((input, here) => here.apply("inner", second, input, input.neg()), [x]);
  assert.deepEqual(await values(trainer.predict([tensor([[1, 2]])])), [-1, -2]);
});

test("memory is flat over many steps", async () => {
  const trainer = await perceptron({ precision: "f16" });
  const after = async (steps) => {
    for (let step = 0; step < steps; step++) await trainer.step([x], y);
    await scope(() => trainer.predict([x]).data());
    return memory();
  };
  assert.deepEqual(await after(20), await after(200));
});

test("bad input rejects with the cause, and the trainer goes on", async () => {
  const trainer = await perceptron();
  await assert.rejects(trainer.fit([x], y.add(1)), { kind: "invalid-input", message: /labels run from 0 to 1/ });
  await assert.rejects(trainer.step(x, y), { message: /the inputs are one tensor/ });
  await assert.rejects(trainer.step([x.div(0)], y), { kind: "diverged", message: /step 1: the loss is NaN/ });
  await assert.rejects(trainer.restore(new Uint8Array(9)), { kind: "invalid-file" });
  await assert.rejects(trainer.loadWeights({ "0.weight": x }), { message: /"0.bias" is missing/ });
  await assert.rejects(perceptron({ optimizer: { rate: { rate: 1, steps: 9 } } }), { message: /does not use steps/ });
  await assert.rejects(perceptron({ optimizer: { name: "lion" } }), { message: /the optimizer is "lion"/ });
  await assert.rejects(
    createTrainer(
      layers.sequential((input) => input.nothing()),
      [x],
    ),
    { message: /layer "0": a layer threw TypeError/ },
  );
  await assert.rejects(createTrainer(layers.sequential(layers.conv(4, 3)), [x]), {
    message: /layer "0": its input has shape \[120, 2\]/,
  });
  await trainer.step([x], y);
  assert.equal(trainer.steps, 1);
});

for (const [device, name] of [
  ["cpu", /On wasm/],
  ["webgpu", /in software|On (?!wasm)/],
]) {
  test(`the example learns in Chromium on ${device}, and draws its loss`, { skip: noChromium }, () => {
    const example = `${WEB}examples/train`;
    const { text } = buildSync({
      entryPoints: [`${example}/src/main.ts`],
      bundle: true,
      format: "esm",
      external: ["tensorweft"],
      tsconfigRaw: "{}",
      write: false,
    }).outputFiles[0];
    const answer = (type, body) => (_, response) => response.writeHead(200, { "content-type": type }).end(body);
    const routes = {
      "/": answer("text/html", readFileSync(`${example}/index.html`)),
      "/src/main.ts": answer("text/javascript", text.replace('"tensorweft"', '"/dist/index.js"')),
    };
    return withPage({ routes, headers: ISOLATED, webgpu: device === "webgpu" }, async (page, { url }) => {
      page.setDefaultTimeout(600_000);
      // Left to itself, the page takes the CPU over a software adapter.
      if (device === "webgpu") await page.goto(`${url}/?device=webgpu`);
      const picture = () => page.locator("#loss").evaluate((canvas) => canvas.toDataURL());
      await page.getByText("has not learned").waitFor();
      const empty = await picture();
      await page.getByRole("button", { name: "Train" }).click();
      await page.getByRole("button", { name: "Done" }).waitFor();
      const status = await page.getByRole("status").textContent();
      assert.match(status, name);
      assert.ok(Number(/([\d.]+)% right/.exec(status)[1]) > 97, status);
      assert.notEqual(await picture(), empty);
      assert.ok(await page.getByRole("link", { name: "Save as ONNX" }).isVisible());
    });
  });
}
