// Transforms over arrays and objects of tensors. Expected values are worked out by calculus.

import assert from "node:assert/strict";
import { test } from "node:test";

import { cond, customGradient, grad, linalg, memory, ready, tensor, valueAndGrad, vmap, whileLoop } from "tensorweft";

await ready();
const v = tensor([1, 2, 3]);
const m = tensor([1, 2, 3, 4, 5, 6], [2, 3]);

async function assertHolds(found, expected) {
  assert.deepEqual(await found.array(), expected);
}

function assertRefused(work, message) {
  assert.throws(work, { kind: "invalid-input", message });
}

test("gradients have the form of their arguments, and aux is handed on", async () => {
  const loss = ({ weight, layers: [bias] }, x) => {
    const y = x.mul(weight).add(bias);
    return [y.square().sum(), { y, note: "kept" }];
  };
  const at = [{ weight: tensor(2), layers: [tensor(1)], unused: null }, v];
  const { value, gradients, aux } = valueAndGrad(loss, at, { hasAux: true });
  await assertHolds(value, 83);
  await assertHolds(gradients[0].weight, 68);
  await assertHolds(gradients[0].layers[0], 30);
  assert.equal(gradients[0].unused, null);
  await assertHolds(gradients[1], [12, 20, 28]);
  await assertHolds(aux.y, [3, 5, 7]);
  assert.equal(aux.note, "kept");
  const again = grad(loss, at, { hasAux: true });
  await assertHolds(again.gradients[0].weight, 68);
  await assertHolds(again.aux.y, [3, 5, 7]);
  assertRefused(() => grad(loss, at), /result of the function is a value of type Array/);
  assertRefused(() => grad((x) => x.sum(), [v], { hasAux: true }), /\[value, aux\]/);
  assertRefused(() => grad((x) => x.sum(), v), /one tensor/);
  assertRefused(() => grad((x) => x.sum(), [{ rate: 1 }]), /at\[0\].rate is 1/);
});

test("a gradient passes through a factorisation", async () => {
  const [slope] = grad((a) => linalg.det(a), [tensor([2, 0, 0, 4], [2, 2])]);
  await assertHolds(slope.flatten(), [4, 0, 0, 2]);
});

test("vmap maps trees along any axis, and composes with grad", async () => {
  const { dot, both } = vmap(({ row }, w) => ({ dot: row.matmul(w), both: [row.add(w)] }), [{ row: m }, v], {
    inAxes: [0, null],
  });
  await assertHolds(dot, [14, 32]);
  await assertHolds(both[0].flatten(), [2, 4, 6, 5, 7, 9]);
  const running = vmap((column) => column.cumsum(), [m], { inAxes: 1, outAxes: 1 });
  await assertHolds(running.flatten(), [1, 2, 3, 5, 7, 9]);
  const each = vmap((row) => grad((w) => row.matmul(w).square(), [v])[0], [m]);
  await assertHolds(each.flatten(), [28, 56, 84, 256, 320, 384]);
  assertRefused(() => vmap((x, y) => x.add(y), [m, v]), /lengths 2 and 3/);
  assertRefused(() => vmap((x) => x, [m], { inAxes: [0, 0] }), /for 1 arguments/);
  assertRefused(() => vmap((x) => x, [m], { inAxes: [null] }), /a tensor to map over/);
});

test("cond chooses between trees, and leaves out the other branch's gradient", async () => {
  for (const [limit, expected] of [
    [5, [2, 4, 6]],
    [7, [-1, -2, -3]],
  ]) {
    const yes = (x) => ({ y: x.mul(2), sum: x.sum() });
    const no = (x) => ({ sum: x.sum(), y: x.neg() });
    await assertHolds(cond(v.sum().greater(limit), yes, no, [v]).y, expected);
  }
  const root = (x) => x.sqrt();
  const safe = (x) => cond(x.greater(0), root, (y) => y.mul(3), [x]);
  await assertHolds(grad(safe, [tensor(-1)])[0], 3);
  const same = () => v;
  assertRefused(() => cond(v.greater(0), same, same), /condition of a cond is bool\[3\]/);
  assertRefused(() => cond(tensor(true), same, () => [v]), /gives result, and the other result\[0\]/);
  assertRefused(() => cond(tensor(true), same, () => m), /f32\[3\].*f32\[2, 3\]/);
});

test("whileLoop carries a tree until its condition fails", async () => {
  const isSmall = ({ power }) => power.less(100);
  const triple = ({ power, steps }) => ({ steps: steps.add(1), power: power.mul(3) });
  const init = { power: tensor(1), steps: tensor(0n) };
  const { power, steps } = whileLoop(isSmall, triple, init);
  await assertHolds(power, 243);
  await assertHolds(steps, 5n);
  assertRefused(() => whileLoop(isSmall, ({ power }) => ({ power }), init), /its body gives carry.power\n/);
  assertRefused(() => whileLoop(() => true, triple, init), /result of the condition is true/);
});

test("a custom gradient replaces the true one, and may use what the function made", async () => {
  const scaled = (x, { factor }) => {
    const doubled = x.mul(2);
    return { value: x.mul(factor), gradient: (upstream) => [upstream.mul(doubled), { factor: upstream.sum() }] };
  };
  const loss = (x, factor) => customGradient(scaled, [x, { factor }]).mul(10).sum();
  const { value, gradients } = valueAndGrad(loss, [v, tensor(5)]);
  await assertHolds(value, 300);
  await assertHolds(gradients[0], [20, 40, 60]);
  await assertHolds(gradients[1], 30);
  assertRefused(() => customGradient((x) => x, [v]), /gave no gradient/);
  assertRefused(() => customGradient((x) => ({ value: x, gradient: (y) => y }), [v]), /is for at\[0\], and gives at\n/);
});

test("a transform throws what its function throws, and leaves no tensor behind", () => {
  const mine = new RangeError("mine");
  const failing = (x) => {
    x.add(1);
    throw mine;
  };
  const truth = tensor(true);
  const { tensors } = memory();
  for (const work of [
    () => grad(failing, [v]),
    () => vmap(failing, [m]),
    () => cond(truth, (x) => x.neg(), failing, [v]),
    () => whileLoop((x) => x.sum().less(9), failing, v),
    () => customGradient((x) => ({ value: x.neg(), gradient: failing }), [v]),
  ]) {
    assert.throws(work, (error) => error === mine);
  }
  vmap((row) => row.add(1).mul(2), [m]).dispose();
  assert.ok(memory().tensors <= tensors);
});
