// `scan`, beside the same loops in PyTorch 2.16 with f64.

import assert from "node:assert/strict";
import { test } from "node:test";

import { full, grad, jit, memory, ready, scan, scope, tensor } from "tensorweft";

await ready();
const first = tensor([[0.5, -0.25]]);
const entries = tensor([[[1, 0]], [[-0.5, 2]], [[0.25, 0.75]]]);
const matrix = tensor([0.5, -1, 0.75, 0.25], [2, 2]);

/** `h = tanh(h @ w + x)`, and the gradients of the sum of the squares of every `h`. */
const IN_PYTORCH = {
  forward: {
    last: [0.5509908, 0.8858518],
    all: [0.7866188, -0.50983, -0.4534725, 0.7953855, 0.5509908, 0.8858518],
    gradients: [
      [1.0727801, -0.140408],
      [0.1460423, -0.9997589, -0.7185951, 0.830859, 0.7674301, 0.3813885],
      [-0.8402477, -0.0192593, 0.9402535, 0.1296938],
    ],
  },
  reverse: {
    last: [0.9219946, 0.4151256],
    all: [0.9219946, 0.4151256, -0.2066269, 0.9406455, 0.3027097, 0.1853332],
    gradients: [
      [0.1938548, -0.1402729],
      [0.2764617, 0.6871747, -0.9211169, 0.2603703, -0.1049248, -0.2463172],
      [-0.3884179, -0.1863307, 0.1155701, 0.7562223],
    ],
  },
};

const values = async (result) => [...(await result.data())].map(Number);

async function assertClose(result, expected) {
  const found = await values(result);
  assert.equal(found.length, expected.length);
  assert.ok(
    found.every((value, at) => Math.abs(value - expected[at]) < 2e-6),
    `${found} is not ${expected}`,
  );
}

function recurrence(h, xs, w, options) {
  const step = (state, x) => {
    const next = state.matmul(w).add(x).tanh();
    return [next, next];
  };
  return scan(step, h, xs, options);
}

for (const [direction, expected] of Object.entries(IN_PYTORCH)) {
  test(`a recurrence has PyTorch's values and gradients, ${direction}`, async () => {
    const options = { reverse: direction === "reverse" };
    const before = memory().tensors;
    const [last, all] = recurrence(first, entries, matrix, options);
    assert.equal(memory().tensors, before + 2);
    assert.deepEqual(all.shape, [3, 1, 2]);
    await assertClose(last, expected.last);
    await assertClose(all, expected.all);
    const gradients = grad((h, xs, w) => recurrence(h, xs, w, options)[1].pow(2).sum(), [first, entries, matrix]);
    for (const [at, gradient] of gradients.entries()) await assertClose(gradient, expected.gradients[at]);
  });
}

test("a counted loop carries an object, whose keys may come back in any order", async () => {
  const init = { now: full(0, [], "i32"), next: full(1, [], "i32") };
  const step = ({ now, next }) => [{ next: now.add(next), now: next }, [now, null]];
  const [last, [numbers, nothing]] = scan(step, init, null, { length: 7 });
  assert.deepEqual(await values(numbers), [0, 1, 1, 2, 3, 5, 8]);
  assert.deepEqual([await values(last.now), await values(last.next), nothing], [[13], [21], null]);
});

test("in a traced model the length stays open", async () => {
  const model = await jit((trace) => {
    trace.output("all", recurrence(first, trace.input("xs", "f32", ["time", 1, 2]), matrix)[1]);
  });
  for (const length of [3, 2]) {
    const { all } = await scope(() => model.run({ xs: entries.slice(0, 0, length) }));
    await assertClose(all, IN_PYTORCH.forward.all.slice(0, 2 * length));
  }
});

test("bad input throws with the cause, and leaves no tensor behind", () => {
  const before = memory().tensors;
  const same = (carry, x) => [carry, x];
  const refuses = (message, ...given) => assert.throws(() => scan(...given), { kind: "invalid-input", message });
  refuses(/nothing to scan/, same, first, null);
  refuses(/init\[1\] is 0/, same, [first, 0], entries);
  refuses(/no option "unroll"/, same, first, entries, { unroll: 2 });
  refuses(/reverse is 1/, same, first, entries, { reverse: 1 });
  refuses(/length is -1/, same, first, null, { length: -1 });
  refuses(/3.*2|2.*3/, same, first, [entries, matrix]);
  refuses(/return a pair/, (carry) => carry, first, entries);
  refuses(/starts with carry.a, and its step gives carry.b/, ({ a }) => [{ b: a }, null], { a: first }, entries);
  refuses(/f64/, (carry) => [carry.cast("f64"), null], first, entries);
  const mine = new RangeError("of my own");
  const failing = () => {
    throw mine;
  };
  assert.throws(
    () => scan(failing, first, entries),
    (error) => error === mine,
  );
  assert.equal(memory().tensors, before);
});
