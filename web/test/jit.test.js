// Models that are traced from tensor code.

import assert from "node:assert/strict";
import { test } from "node:test";

import { arange, eye, full, jit, linalg, load, memory, scope, tensor } from "tensorweft";

/** Each token gives the mean of all so far, and its position. */
function runningMean(trace) {
  const x = trace.input("x", "f32", ["batch", "tokens", 1]);
  const seen = trace.kvCache("x", x.mul(trace.parameter("gain", tensor([2]))), 1);
  trace.output(
    "mean",
    x
      .mul(0)
      .causalAttention(seen, seen)
      .reshape([x.size(0), -1]),
  );
  trace.output("position", arange(x.size(1)).add(trace.kvLength));
  const runs = trace.state("runs", "i32", []);
  trace.setState("runs", runs.add(1));
  trace.output("runs", runs);
}

async function run(model, inputs) {
  const outputs = await scope(() => model.run(inputs()));
  const read = async ([name, output]) => [name, [...(await output.data())].map(Number)];
  return Object.fromEntries(await Promise.all(Object.entries(outputs).map(read)).finally(outputs[Symbol.dispose]));
}

// This one must come first, so that the run has to wait for the factorisations' module.
test("a traced model may factorise its inputs and its constants", async () => {
  const model = await jit((trace) => {
    const inverse = linalg.inv(eye(2).mul(4));
    trace.output("y", linalg.solve(inverse, trace.input("x", "f32", [2])));
  });
  const { y } = await scope(() => model.run({ x: tensor([1, 2]) }));
  assert.deepEqual(await y.array(), [4, 8]);
  y.dispose();
  model.dispose();
});

test("a traced model keeps its state from run to run", async () => {
  const model = await jit(runningMean, { device: "cpu" });
  assert.equal(memory().tensors, 0);
  assert.deepEqual(
    model.inputs.map((port) => port.shape),
    [["batch", "tokens", 1]],
  );
  const step = (...values) => run(model, () => ({ x: tensor(values, [1, values.length, 1]) }));
  assert.deepEqual(await step(1, 3, 5, 7), { mean: [2, 4, 6, 8], position: [0, 1, 2, 3], runs: [0] });
  assert.deepEqual((await step(9)).position, [4]);
  model.reset();
  assert.deepEqual(await step(9), { mean: [18], position: [0], runs: [0] });
  assert.deepEqual(await step(1), { mean: [10], position: [1], runs: [1] });

  const exported = await load(await model.export(), { device: "cpu" });
  const given = () => ({
    x: full(1, [1, 1, 1]),
    "past_key_values.x": full(18, [1, 1, 1]),
    "past.runs": full(1, [], "i32"),
  });
  const outputs = await run(exported, given);
  assert.deepEqual([outputs.mean, outputs["present.x"], outputs["present.runs"]], [[10], [18, 2], [2]]);
});

test("a trace has no values, and no numbers for its symbols", async () => {
  const traced = (work) => jit((trace) => work(trace.input("x", "f32", ["n", 3]), trace), { device: "cpu" });
  await assert.rejects(
    traced((x) => x.reshape([x.shape[0], 3])),
    /the size n is a symbol/,
  );
  await assert.rejects(
    traced(async (x) => await x.data()),
    /is async/,
  );
  await assert.rejects(
    traced(() => undefined),
    /no output/,
  );
  const model = await traced((x, trace) => trace.output("y", x.slice(0, 1, 3).div(x.shape[1])));
  assert.deepEqual(await run(model, () => ({ x: full(6, [4, 3]) })), { y: Array(6).fill(2) });
  await assert.rejects(model.run({ x: full(6, [2, 3]) }), /assumed that 3 is at most n, and n is 2/);
});
