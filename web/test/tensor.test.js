// The Tensor API in Node. Expected values are NumPy's and PyTorch's.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import * as everything from "tensorweft";
import {
  arange,
  concat,
  configure,
  einsum,
  full,
  imageTensor,
  linalg,
  memory,
  random,
  ready,
  scope,
  tensor,
  TensorweftError,
} from "tensorweft";

async function assertHolds(found, shape, values) {
  const data = [...(await found.data())];
  assert.deepEqual(found.shape, shape);
  assert.equal(data.length, values.length);
  const close = (value, at) => Object.is(value, values[at]) || Math.abs(Number(value) - Number(values[at])) < 1e-5;
  assert.ok(data.every(close), `${data.join(" ")} is not ${values.join(" ")}`);
}

function assertRefused(work, message) {
  assert.throws(
    work,
    (error) => error instanceof TensorweftError && error.kind === "invalid-input" && message.test(error.message),
    String(message),
  );
}

// This one must come first.
test("tensors work before the runtime has started", async () => {
  const source = new Float32Array([1, -2]);
  const x = tensor(source, [1, 2]);
  const y = x
    .matmul(full(2, [2, 3]))
    .add(2.5)
    .relu();
  const misfit = x.add(tensor([1, 2, 3]));
  const put = y.indexPut([0, [1]], 7).slice([0, 1]);
  const { sign } = linalg.slogdet(full(-2, [1, 1]));
  source.fill(0);
  assert.deepEqual([x.shape, x.dtype], [[1, 2], "f32"]);
  assert.throws(() => y.shape, /await ready\(\)/);
  x.dispose();
  await assertHolds(y, [1, 3], [0.5, 0.5, 0.5]);
  await assertHolds(put, [1, 2], [7, 0.5]);
  await assertHolds(sign, [], [-1]);
  await assert.rejects(misfit.data(), /add of f32\[1, 2\] and f32\[3\]/);
  assertRefused(() => configure({ threads: 1 }), /after the runtime started/);
});

test("each op gives its own answer", async () => {
  await ready();
  const [x, p] = [tensor([-1.5, 0.5, 2.5]), tensor([0.25, 1, 4])];
  const m = arange(6).cast("f32").reshape([2, -1]);
  const image = arange(16).cast("f32").reshape([1, 1, 4, 4]);
  const eye = tensor([1, 0, 0, 1], [2, 2]);
  for (const [found, shape, values] of [
    [x.neg(), [3], [1.5, -0.5, -2.5]],
    [x.abs(), [3], [1.5, 0.5, 2.5]],
    [x.floor(), [3], [-2, 0, 2]],
    [x.ceil(), [3], [-1, 1, 3]],
    [x.round(), [3], [-2, 0, 2]],
    [p.sqrt(), [3], [0.5, 1, 2]],
    [x.exp(), [3], [-1.5, 0.5, 2.5].map(Math.exp)],
    [p.log(), [3], [0.25, 1, 4].map(Math.log)],
    [x.sin(), [3], [-1.5, 0.5, 2.5].map(Math.sin)],
    [x.cos(), [3], [-1.5, 0.5, 2.5].map(Math.cos)],
    [x.tanh(), [3], [-1.5, 0.5, 2.5].map(Math.tanh)],
    [x.erf(), [3], [-0.966105, 0.5205, 0.999593]],
    [x.sigmoid(), [3], [0.182426, 0.622459, 0.924142]],
    [x.gelu(), [3], [-0.100211, 0.345731, 2.484476]],
    [x.sqrt().isNaN(), [3], [1, 0, 0]],
    [x.sub(p), [3], [-1.75, -0.5, -1.5]],
    [x.mul(p), [3], [-0.375, 0.5, 10]],
    [x.div(2), [3], [-0.75, 0.25, 1.25]],
    [p.pow(2), [3], [0.0625, 1, 16]],
    [x.minimum(1), [3], [-1.5, 0.5, 1]],
    [x.maximum(p), [3], [0.25, 1, 4]],
    [x.equal(0.5), [3], [0, 1, 0]],
    [arange(3).equal(1n), [3], [0, 1, 0]],
    [x.less(0.5), [3], [1, 0, 0]],
    [x.greater(0.5).select(p, 7), [3], [7, 7, 4]],
    [x.cast("i32"), [3], [-1, 0, 2]],
    [m.transpose(), [3, 2], [0, 3, 1, 4, 2, 5]],
    [m.unsqueeze(0).permute([2, 0, 1]).squeeze(1), [3, 2], [0, 3, 1, 4, 2, 5]],
    [m.permute([-1, 0]), [3, 2], [0, 3, 1, 4, 2, 5]],
    [m.slice(1, 1, 9), [2, 2], [1, 2, 4, 5]],
    [m.slice(-1, -9, -1), [2, 2], [0, 1, 3, 4]],
    [m.slice(0, 2, 1), [0, 3], []],
    [m.take(1, tensor([2n, -3n])), [2, 2], [2, 0, 5, 3]],
    [concat([m, eye], 1), [2, 5], [0, 1, 2, 1, 0, 3, 4, 5, 0, 1]],
    [einsum("ij,ij->i", [m, m]), [2], [5, 50]],
    [x.neg().sort(), [3], [-2.5, -0.5, 1.5]],
    [x.neg().argsort(), [3], [2n, 1n, 0n]],
    [m.topK(1), [2, 1], [2, 5]],
    [m.argTopK(1, 0), [1, 3], [1n, 1n, 1n]],
    [tensor([1, 2]).rope(tensor([0]), tensor([1])), [2], [-2, 1]],
    [tensor([0, 4]).resize([4]), [4], [0, 1, 3, 4]],
    [tensor([[1, 2, 4]]).stft(full(1, [2]), 1), [1, 2, 2, 2], [3, 0, -1, 0, 6, 0, -2, 0]],
    [m.sum(), [], [15]],
    [m.sum([]), [2, 3], [0, 1, 2, 3, 4, 5]],
    [m.mean(0), [3], [1.5, 2.5, 3.5]],
    [m.min(-1), [2], [0, 3]],
    [m.max([0, 1]), [], [5]],
    [m.argmax(), [2], [2n, 2n]],
    [m.cumsum(0), [2, 3], [0, 1, 2, 3, 5, 7]],
    [m.slice(0, 1, 2).softmax(), [1, 3], [0.090031, 0.244728, 0.665241]],
    [x.layerNorm(0), [3], [-1.224745, 0, 1.224745]],
    [tensor([3, 4]).rmsNorm(0), [2], [0.848528, 1.131371]],
    [eye.attention(eye, eye), [2, 2], [0.669762, 0.330238, 0.330238, 0.669762]],
    [eye.attention(eye, eye, tensor([0, -Infinity])), [2, 2], [1, 0, 1, 0]],
    [image.conv(full(1, [1, 1, 3, 3]), { stride: 2, padding: 1 }), [1, 1, 2, 2], [10, 24, 51, 90]],
    [image.conv(full(1, [1, 1, 2, 2]), { dilation: 2 }), [1, 1, 2, 2], [20, 24, 36, 40]],
    [image.maxPool(2), [1, 1, 2, 2], [5, 7, 13, 15]],
    [image.avgPool(2, { stride: 3, padding: 1 }), [1, 1, 2, 2], [0, 1.25, 5, 12.5]],
  ]) {
    await assertHolds(found, shape, values);
  }
});

test("integers divide truly, and are summed in 64 bits", async () => {
  const bytes = tensor([200, 100, 255], [3], "u8");
  for (const [found, dtype, values] of [
    [bytes.div(255), "f32", [0.784314, 0.392157, 1]],
    [bytes.div(bytes.sum()), "f64", [0.36036, 0.18018, 0.459459]],
    [arange(3).div(2), "f64", [0, 0.5, 1]],
    [bytes.cumsum(), "u64", [200, 300, 555]],
    [bytes.mul(0.5), "f32", [100, 50, 127.5]],
    [bytes.sub(100), "u8", [100, 0, 155]],
    [bytes.less(300), "bool", [1, 1, 1]],
    [bytes.greater(300), "bool", [0, 0, 0]],
  ]) {
    assert.equal(found.dtype, dtype);
    await assertHolds(found, [3], values);
  }
  await assertHolds(bytes.sum(), [], [555]);
  await assertHolds(bytes.mean(), [], [185]);
  await assertHolds(bytes.greater(150).sum(), [], [2]);
  assertRefused(() => bytes.add(300), /300 is not a value of u8/);
});

test("arange takes a start, a stop and a step", async () => {
  await assertHolds(arange(2, 5), [3], [2, 3, 4]);
  await assertHolds(arange(5, -2, -3), [3], [5, 2, -1]);
  await assertHolds(arange(5, 2), [0], []);
  assertRefused(() => arange(0, 5, 0), /step is 0/);
  assertRefused(() => arange(0, 1, 0.25), /step is 0.25/);
});

test("no call drops an argument", async () => {
  const { fft, layers, linalg, random, Model, Tensor, TokenGenerator, Tracer, Trainer } = everything;
  const members = [Model, Tensor, Object.getPrototypeOf(Tensor), TokenGenerator, Tracer, Trainer].map(
    (each) => each.prototype,
  );
  const surplus = [...Array(8), "surplus"];
  for (const owner of [everything, fft, layers, linalg, random, ...members]) {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      // `sequential` takes any number of layers.
      if (typeof value !== "function" || /^([A-Z]|constructor$|sequential$)/.test(name)) continue;
      const call = async () => {
        const result = await value.apply(tensor([1]), surplus);
        // A generator starts when it is first asked for a value.
        await result?.next?.();
      };
      await assert.rejects(call, /does not take the argument "surplus"/, name);
    }
  }
});

test("data keeps its dtype and every bit", async () => {
  for (const [dtype, data] of Object.entries({
    u8: Uint8Array.of(0, 255),
    i8: Int8Array.of(-128, 127),
    u16: Uint16Array.of(65535),
    i16: Int16Array.of(9, -32768).subarray(1),
    u32: Uint32Array.of(2 ** 32 - 1),
    i32: Int32Array.of(-(2 ** 31)),
    u64: BigUint64Array.of(2n ** 64n - 1n),
    i64: BigInt64Array.of(2n ** 53n + 1n),
    f32: new Float32Array(0),
    f64: Float64Array.of(Math.PI, NaN),
  })) {
    assert.equal(tensor(data).cast(dtype).dtype, dtype);
    assert.deepEqual(await tensor(data).data(), data);
  }
  assert.deepEqual(await tensor([101, 2 ** 40], undefined, "i64").data(), BigInt64Array.of(101n, 2n ** 40n));
  assert.deepEqual(await tensor([0.1, 70000], [2], "f16").data(), Float32Array.of(0.0999755859375, Infinity));
  assert.deepEqual(await tensor([[true], [false]]).data(), Uint8Array.of(1, 0));
  assert.deepEqual(tensor([[[], []]]).shape, [1, 2, 0]);
});

test("array and item give plain values", async () => {
  const rows = [
    [1, 2, 3],
    [4, 5, 6],
  ];
  assert.deepEqual(await tensor(rows).array(), rows);
  assert.deepEqual(await tensor(rows, undefined, "f16").sum().array(), 21);
  assert.deepEqual(await tensor([[true], [false]]).array(), [[true], [false]]);
  assert.deepEqual(await tensor([[], []]).array(), [[], []]);
  assert.deepEqual(await tensor([[1, 2]], undefined, "c64").array(), [[1, 2]]);
  assert.deepEqual(
    await scope(() =>
      tensor([[1, 2]], undefined, "c64")
        .conj()
        .item(),
    ),
    [1, -2],
  );
  assert.equal(await tensor([[2n ** 60n]]).item(), 2n ** 60n);
  await assert.rejects(tensor(rows).item(), /f32\[2, 3\] does not have exactly one element/);
});

test("a tensor prints its dtype, shape and device", () => {
  const x = full(1, [2, 3], "i32").div(2);
  assert.equal(inspect({ x }), "{ x: Tensor(f64[2, 3] on cpu) }");
  assert.equal(`${x}`, "Tensor(f64[2, 3] on cpu)");
  // A browser's console shows these.
  assert.deepEqual(Object.values(x), ["f64[2, 3]"]);
  x.dispose();
  assert.equal(inspect(x), "Tensor(disposed of)");
});

test("random tensors follow from their keys, and have their distributions", async () => {
  const count = 20_000;
  const [first, second] = random.split(random.key(7)).unstack();
  const draw = (key) => random.normal(key, [4]).data();
  assert.deepEqual(await draw(7), await draw(random.key(7n)));
  assert.notDeepEqual(await draw(first), await draw(second));
  // The means and variances are the distributions' own.
  for (const [samples, mean, variance] of [
    [random.uniform(1, [count], { low: 2, high: 4 }), 3, 1 / 3],
    [random.normal(2, [count], { dtype: "f64" }), 0, 1],
    [random.truncatedNormal(3, [count]), 0, 0.7737],
    [random.exponential(4, [count]), 1, 1],
    [random.randint(5, [count], -1, 2), 0, 2 / 3],
    [random.bernoulli(6, 0.25, [count]), 0.25, 0.1875],
    [random.categorical(7, tensor([1, 3]).log(), [count]), 0.75, 0.1875],
  ]) {
    assert.ok(Math.abs((await samples.mean().item()) - mean) < 4 * Math.sqrt(variance / count), `${mean}`);
    assert.ok(Math.abs((await samples.var().item()) / variance - 1) < 0.08, `${variance}`);
  }
  assert.deepEqual(await random.permutation(8, 4).sort().array(), [0n, 1n, 2n, 3n]);
});

test("a slice, an index or a padding that could be misread is refused", async () => {
  const m = full(1, [2, 3]);
  const image = full(1, [1, 1, 4, 4]);
  assertRefused(() => m.slice(0, 1), /Infinity.*slice\(\[begin\], \[size\]\)/);
  assertRefused(() => m.slice(1), /without an end/);
  assertRefused(() => m.slice([1, 0], [2, 1]), /does not fit f32\[2, 3\]/);
  assertRefused(() => m.slice([0, 0, 0]), /does not fit/);
  assertRefused(() => m.slice([-1]), /begin\[0\] is -1/);
  assertRefused(() => m.index(0), /give an array/);
  assertRefused(() => m.index([0], 1), /in one array/);
  assertRefused(() => m.index([2]), /index 2 is out of bounds/);
  assertRefused(() => m.index(["1:x"]), /index\[0\] is "1:x"/);
  assertRefused(() => m.index([{ end: 1 }]), /no option "end"/);
  assertRefused(() => m.index([[0.5]]), /index\[0\]\[0\] is 0.5/);
  assertRefused(() => m.index([tensor([0])]), /indices are integers/);
  assertRefused(() => m.index([m.greater(0)]), /booleanMask/);
  assertRefused(() => m.cast("i32").indexPut([0], 0.5), /0.5 is not a value of i32/);
  assertRefused(() => m.indexPut([0], 1, { reduce: "add" }), /use one of .*sum/);
  assertRefused(() => m.pad([1, 1, 2, 2]), /a pair/);
  assertRefused(() => m.pad(1, "zeros"), /give one of/);
  assertRefused(() => image.maxPool(2, { padding: [[0, 1]] }), /one entry for each axis/);
  assertRefused(() => m.sum(0, { keepDims: 1 }), /true or false/);
  assertRefused(() => tensor([1, 2, 3], undefined, "c64"), /f32\[3\]/);
  await assert.rejects(m.booleanMask(m), /give bools/);
  await assert.rejects(m.booleanMask(full(true, [3], "bool")), /does not fit/);
});

test("a matrix without a factorisation is an error, and the next one is solved", async () => {
  await assert.rejects(linalg.cholesky(full(-1, [2, 2])).data(), {
    kind: "invalid-input",
    message: /cholesky.*positive definite/,
  });
  await assertHolds(linalg.inv(full(4, [1, 1])), [1, 1], [0.25]);
});

test("what would be coerced is refused", () => {
  const x = tensor([1, 2, 3]);
  assertRefused(() => tensor([1, 2, 3], [2, 2]), /holds 4 values, but 3/);
  assertRefused(() => tensor([[1], [2, 3]]), /not all of length 1/);
  assertRefused(() => tensor([1, "2"]), /"2", at position 1/);
  assertRefused(() => tensor(undefined), /made of undefined/);
  assertRefused(() => tensor(new ArrayBuffer(4)), /ArrayBuffer/);
  assertRefused(() => tensor(new DataView(new ArrayBuffer(4))), /DataView/);
  assertRefused(() => tensor([1], [1], "float32"), /use one of .*f32/);
  assertRefused(() => tensor([1.5], [1], "i64"), /1.5 is not a value of i64/);
  assertRefused(() => tensor([NaN], [1], "i32"), /NaN is not a value of i32/);
  assertRefused(() => tensor(Int32Array.of(-1), [1], "u32"), /-1 is not a value of u32/);
  assertRefused(() => tensor(Uint8Array.of(2), [1], "bool"), /2 is not a value of bool/);
  assertRefused(() => tensor([2n ** 63n]), /not a value of i64/);
  assertRefused(() => tensor([1], [0.5, 2]), /shape\[0\] is 0.5/);
  assertRefused(() => x.add(x.cast("i4")), /f32 and i4 do not mix/);
  assertRefused(() => x.add([1, 2, 3]), /operand of add is a value of type Array/);
  assertRefused(() => x.reshape([-1, 2]), /cannot become/);
  assertRefused(() => x.slice(1, 0, 1), /axis 1/);
  assertRefused(() => x.sum(NaN), /NaN/);
  assertRefused(() => x.reshape([1, 1, 3]).maxPool(0), /maxPool/);
  assertRefused(() => full(0, [2 ** 20, 2 ** 20]), /past the limit/);
  assertRefused(() => x.sum(0, true), /options of sum is true.*keepDims/s);
  assertRefused(() => x.transpose([0]), /use permute/);
  assertRefused(() => x.maxPool(2, 1), /options of maxPool is 1/);
  assertRefused(() => x.conv(x, x), /options of conv/);
  assertRefused(() => x.conv(x, { strides: 2 }), /no option "strides"/);
  assertRefused(() => x.add(2n ** 60n), /past 2⁵³/);
  assertRefused(() => imageTensor({ width: 1, height: 1, data: new Float32Array(4) }), /8-bit/);
  const moved = new Float32Array(2);
  structuredClone(moved, { transfer: [moved.buffer] });
  assertRefused(() => tensor(moved), /transferred/);
  assertRefused(() => concat([]), /at least one/);
});

test("memory that is not there is an error, and the runtime goes on", async () => {
  await assert.rejects(full(1, [2 ** 29 - 1], "f64").data(), { kind: "out-of-memory" });
  await assertHolds(tensor([1]).add(1), [1], [2]);
});

test("sizes whose products pass 32 bits are shared out right", async () => {
  await assertHolds(
    scope(() =>
      full(1, [20e6, 3])
        .matmul(full(1, [3, 3]))
        .min(),
    ),
    [],
    [3],
  );
});

test("scope keeps what is returned, however it is returned", async () => {
  const [x, { tensors }] = [tensor([1]), memory()];
  const kept = [
    await scope(() => x.add(1).add(1).eval()),
    await scope(async () => x.add(1).add(1)),
    scope(() => ({ states: [x.add(1).add(1)] })).states[0],
  ];
  await assert.rejects(scope(async () => x.add(1).add("1")));
  assert.ok(memory().tensors <= tensors + kept.length);
  for (const result of kept) await assertHolds(result, [1], [3]);
});

test("dispose and scope give memory back at once, and pending work keeps what it needs", async () => {
  const before = memory();
  const big = tensor(new Float32Array(1 << 20).fill(1));
  assert.ok(memory().cpuBytes - before.cpuBytes >= 4 << 20);
  const { total } = scope(() => ({ total: scope(() => big.add(1).mul(2)).sum() }));
  assert.equal(memory().tensors, before.tensors + 2);
  big.dispose();
  big.dispose();
  assertRefused(() => big.add(1), /disposed of/);
  const reading = total.data();
  total[Symbol.dispose]();
  assert.deepEqual(await reading, Float32Array.of(4 << 20));
  await assert.rejects(total.data(), /disposed of/);
  assert.throws(() => scope(() => tensor([1]).add("1")));
  assert.ok(memory().tensors <= before.tensors && memory().cpuBytes - before.cpuBytes < 1 << 20);
});

test("a tensor that is never disposed of is freed when it is collected", async () => {
  setFlagsFromString("--expose-gc");
  const before = memory().cpuBytes;
  (() => void tensor(new Float32Array(1 << 22)))();
  assert.ok(memory().cpuBytes > before + (8 << 20));
  for (let tries = 0; tries < 100 && memory().cpuBytes > before; tries++) {
    runInNewContext("gc")();
    await setTimeout(10);
  }
  assert.ok(memory().cpuBytes <= before);
});

test("pixels become a normalised batch", async () => {
  const pixels = { width: 2, height: 1, data: Uint8ClampedArray.of(255, 0, 51, 9, 0, 255, 102, 255) };
  await assertHolds(imageTensor(pixels), [1, 3, 1, 2], [1, 0, 0, 1, 0.2, 0.4]);
  const options = { mean: [0.5, 0, 0.2], std: 0.5, layout: "nhwc" };
  await assertHolds(imageTensor(pixels, options), [1, 1, 2, 3], [1, 0, 0, -1, 2, 0.4]);
  assertRefused(() => imageTensor(new Blob()), /Blob is not a picture/);
});
