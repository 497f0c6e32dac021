// Each op of the array API in Node. Expected values are NumPy's, or PyTorch's where NumPy has no such op.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  arange,
  broadcastArrays,
  complex,
  concat,
  eye,
  fft,
  full,
  fullLike,
  imag,
  linalg,
  linspace,
  meshgrid,
  ones,
  ready,
  real,
  stack,
  tensor,
  zeros,
} from "tensorweft";

await ready();
const x = tensor([-1.5, 0.5, 2.5]);
const p = tensor([0.25, 1, 4]);
const u = tensor([-0.5, 0.25, 0.75]);
const odd = tensor([Infinity, NaN, -0]);
const n = tensor(Int32Array.of(7, -3, 2));
const b = tensor([true, false, true]);
const z = tensor([1, 2, -3, 0.5], [2], "c64");
const a = tensor([4, 1, 1, 3], [2, 2]);
const m = tensor([3, 1, 2, 0, 5, 4], [2, 3]);
const cube = arange(24).cast("i32").reshape([2, 3, 4]);
const image = arange(16).cast("f32").reshape([1, 1, 4, 4]);
const ids = (...values) => tensor(values, undefined, "i64");

/** Each case is what makes a tensor, its type, and its values. */
function family(name, cases) {
  test(name, async () => {
    const faults = [];
    for (const [make, type, values] of cases) {
      try {
        const found = await make();
        assert.equal(`${found.dtype}[${found.shape.join(", ")}]`, type);
        const data = Array.from(await found.data(), Number);
        const isClose = (value, at) => Math.abs(value - values[at]) <= 1e-5 * Math.max(1, Math.abs(values[at]));
        assert.ok(data.length === values.length && data.every(isClose), `${data} is not ${values}`);
      } catch (error) {
        faults.push(`${make}: ${error.message}`);
      }
    }
    assert.deepEqual(faults, []);
  });
}

family("elementwise ops", [
  [() => x.positive(), "f32[3]", [-1.5, 0.5, 2.5]],
  [() => x.sign(), "f32[3]", [-1, 1, 1]],
  [() => odd.signbit(), "bool[3]", [0, 0, 1]],
  [() => x.trunc(), "f32[3]", [-1, 0, 2]],
  [() => u.div(3).round({ decimals: 2 }), "f32[3]", [-0.17, 0.08, 0.25]],
  [() => n.square(), "i32[3]", [49, 9, 4]],
  [() => p.reciprocal(), "f32[3]", [4, 1, 0.25]],
  [() => u.expm1(), "f32[3]", [-0.393469, 0.284025, 1.117]],
  [() => u.log1p(), "f32[3]", [-0.693147, 0.223144, 0.559616]],
  [() => u.tan(), "f32[3]", [-0.546302, 0.255342, 0.931596]],
  [() => u.asin(), "f32[3]", [-0.523599, 0.25268, 0.848062]],
  [() => u.acos(), "f32[3]", [2.0944, 1.31812, 0.722734]],
  [() => u.atan(), "f32[3]", [-0.463648, 0.244979, 0.643501]],
  [() => u.sinh(), "f32[3]", [-0.521095, 0.252612, 0.822317]],
  [() => u.cosh(), "f32[3]", [1.12763, 1.03141, 1.29468]],
  [() => u.asinh(), "f32[3]", [-0.481212, 0.247466, 0.693147]],
  [() => u.atanh(), "f32[3]", [-0.549306, 0.255413, 0.972955]],
  [() => p.log2(), "f32[3]", [-2, 0, 2]],
  [() => p.log10(), "f32[3]", [-0.60206, 0, 0.60206]],
  [() => p.add(1).acosh(), "f32[3]", [0.693147, 1.31696, 2.29243]],
  [() => odd.isInf(), "bool[3]", [1, 0, 0]],
  [() => odd.isFinite(), "bool[3]", [0, 0, 1]],
  [() => n.bitwiseInvert(), "i32[3]", [-8, 2, -3]],
  [() => b.logicalNot(), "bool[3]", [0, 1, 0]],
  [() => n.floorDivide(2), "i32[3]", [3, -2, 1]],
  [() => x.remainder(2), "f32[3]", [0.5, 0.5, 0.5]],
  [() => x.atan2(u), "f32[3]", [-1.89255, 1.10715, 1.27934]],
  [() => x.hypot(u), "f32[3]", [1.58114, 0.559017, 2.61008]],
  [() => x.logaddexp(u), "f32[3]", [-0.186738, 1.07594, 2.66022]],
  [() => x.nextafter(u), "f32[3]", [-1.5, 0.5, 2.5]],
  [() => p.copysign(x), "f32[3]", [-0.25, 1, 4]],
  [() => n.bitwiseAnd(6), "i32[3]", [6, 4, 2]],
  [() => n.bitwiseOr(8), "i32[3]", [15, -3, 10]],
  [() => n.bitwiseXor(1), "i32[3]", [6, -4, 3]],
  [() => n.bitwiseLeftShift(2), "i32[3]", [28, -12, 8]],
  [() => n.bitwiseRightShift(1), "i32[3]", [3, -2, 1]],
  [() => b.logicalAnd(x.greater(0)), "bool[3]", [0, 0, 1]],
  [() => b.logicalOr(x.greater(0)), "bool[3]", [1, 1, 1]],
  [() => b.logicalXor(x.greater(0)), "bool[3]", [1, 1, 0]],
  [() => x.notEqual(0.5), "bool[3]", [1, 0, 1]],
  [() => x.lessEqual(0.5), "bool[3]", [1, 1, 0]],
  [() => x.greaterEqual(0.5), "bool[3]", [0, 1, 1]],
  [() => x.clip(0, 1), "f32[3]", [0, 0.5, 1]],
  [() => n.clip(undefined, 2), "i32[3]", [2, -3, 2]],
  [() => b.select(0, x), "f32[3]", [0, 0.5, 0]],
  [() => b.select(1, 0), "f32[3]", [1, 0, 1]],
]);

family("mixed dtypes", [
  [() => x.add(n), "f64[3]", [5.5, -2.5, 4.5]],
  [() => x.mul(b), "f32[3]", [-1.5, 0, 2.5]],
  [() => b.mul(2), "i64[3]", [2, 0, 2]],
  [() => n.mul(0.5), "f64[3]", [3.5, -1.5, 1]],
  [() => n.exp(), "f64[3]", [1096.63, 0.0497871, 7.38906]],
  [() => n.cast("u8").add(n.cast("i8")), "i16[3]", [14, 250, 4]],
  [() => m.matmul(n), "f64[2]", [22, -7]],
  [() => concat([n, x]), "f64[6]", [7, -3, 2, -1.5, 0.5, 2.5]],
  [() => x.mul(1e30).div(1e30), "f32[3]", [-1.5, 0.5, 2.5]],
]);

family("reductions and searches", [
  [() => m.sum(1, { keepDims: true }), "f32[2, 1]", [6, 9]],
  [() => n.sum(undefined, { dtype: "f32" }), "f32[]", [6]],
  [() => n.prod(), "i64[]", [-42]],
  [() => m.var(1), "f32[2]", [0.666667, 4.66667]],
  [() => m.std(0, { correction: 1 }), "f32[3]", [2.12132, 2.82843, 1.41421]],
  [() => m.all(1), "bool[2]", [1, 0]],
  [() => m.any(), "bool[]", [1]],
  [() => m.countNonzero(0), "i64[3]", [1, 2, 2]],
  [() => m.logsumexp(-1), "f32[2]", [3.40761, 5.31818]],
  [() => m.argmax(null), "i64[]", [4]],
  [() => m.argmin(), "i64[2]", [1, 0]],
  [() => m.cumsum(1, { includeInitial: true }), "f32[2, 4]", [0, 3, 4, 6, 0, 0, 5, 9]],
  [() => p.cumprod(), "f32[3]", [0.25, 0.25, 1]],
  [() => m.sort(1, { descending: true }), "f32[2, 3]", [3, 2, 1, 5, 4, 0]],
  [() => m.argsort(null), "i64[6]", [3, 1, 2, 0, 5, 4]],
  [() => p.searchsorted(1, { side: "right" }), "i64[]", [2]],
  [() => n.isIn(ids(2, 7)), "bool[3]", [1, 0, 1]],
]);

family("rearrangements", [
  [() => m.flatten(), "f32[6]", [3, 1, 2, 0, 5, 4]],
  [() => m.unsqueeze([0, 2]).moveaxis(0, -1), "f32[2, 1, 3, 1]", [3, 1, 2, 0, 5, 4]],
  [() => m.swapaxes(0, 1), "f32[3, 2]", [3, 0, 1, 5, 2, 4]],
  [() => m.unsqueeze(0).squeeze(), "f32[2, 3]", [3, 1, 2, 0, 5, 4]],
  [() => m.flip(1), "f32[2, 3]", [2, 1, 3, 4, 5, 0]],
  [() => m.roll(1), "f32[2, 3]", [4, 3, 1, 2, 0, 5]],
  [() => x.tile([2]), "f32[6]", [-1.5, 0.5, 2.5, -1.5, 0.5, 2.5]],
  [() => m.repeat(2, 0), "f32[4, 3]", [3, 1, 2, 3, 1, 2, 0, 5, 4, 0, 5, 4]],
  [() => m.unstack(1)[2], "f32[2]", [2, 4]],
  [() => x.pad(1), "f32[5]", [0, -1.5, 0.5, 2.5, 0]],
  [() => x.pad([2, 1], "reflect"), "f32[6]", [2.5, 0.5, -1.5, 0.5, 2.5, 0.5]],
  [
    () =>
      m.pad(
        [
          [0, 1],
          [1, 0],
        ],
        "constant",
        { constantValues: 9 },
      ),
    "f32[3, 4]",
    [9, 3, 1, 2, 9, 0, 5, 4, 9, 9, 9, 9],
  ],
  [() => m.tril(), "f32[2, 3]", [3, 0, 0, 0, 5, 0]],
  [() => m.triu(1), "f32[2, 3]", [0, 1, 2, 0, 0, 4]],
  [() => m.diff(1, 1, { prepend: 0 }), "f32[2, 3]", [3, -2, 1, 0, 5, -1]],
  [() => m.takeAlongAxis(ids(2, 0).unsqueeze(1)), "f32[2, 1]", [2, 0]],
  [() => x.scatter(ids(0, 0), 2, 0, { reduce: "sum" }), "f32[3]", [2.5, 0.5, 2.5]],
  [() => x.segmentSum(ids(1, 0, 1), 2), "f32[2]", [0.5, 1]],
  [() => x.segmentMax(ids(1, 0, 1), 2), "f32[2]", [0.5, 2.5]],
  [() => x.segmentMin(ids(1, 0, 1), 2), "f32[2]", [0.5, -1.5]],
  [() => ids(2, 0).oneHot(3, { dtype: "u8" }), "u8[2, 3]", [0, 0, 1, 1, 0, 0]],
]);

family("functions", [
  [() => zeros([2]), "f32[2]", [0, 0]],
  [() => ones([1, 2], "i64"), "i64[1, 2]", [1, 1]],
  [() => ones([2], "bool"), "bool[2]", [1, 1]],
  [() => fullLike(n, 4), "i32[3]", [4, 4, 4]],
  [() => linspace(0, 1, 4, { endpoint: false }), "f32[4]", [0, 0.25, 0.5, 0.75]],
  [() => eye(2, 3, { k: 1, dtype: "i32" }), "i32[2, 3]", [0, 1, 0, 0, 0, 1]],
  [() => meshgrid([x, ones([2])])[0], "f32[2, 3]", [-1.5, 0.5, 2.5, -1.5, 0.5, 2.5]],
  [() => stack([x, p], 1), "f32[3, 2]", [-1.5, 0.25, 0.5, 1, 2.5, 4]],
  [() => concat([m, x], null), "f32[9]", [3, 1, 2, 0, 5, 4, -1.5, 0.5, 2.5]],
  [() => broadcastArrays([x, m])[0], "f32[2, 3]", [-1.5, 0.5, 2.5, -1.5, 0.5, 2.5]],
]);

family("products and windows", [
  [() => m.vecdot(x), "f32[2]", [1, 12.5]],
  [() => m.tensordot(m, [0], [0]), "f32[3, 3]", [9, 3, 6, 3, 26, 22, 6, 22, 20]],
  [() => x.resize([6], { method: "nearest" }), "f32[6]", [-1.5, -1.5, 0.5, 0.5, 2.5, 2.5]],
  [
    () => image.conv(ones([1, 1, 3, 3]), { padding: "same" }),
    "f32[1, 1, 4, 4]",
    [10, 18, 24, 18, 27, 45, 54, 39, 51, 81, 90, 63, 42, 66, 72, 50],
  ],
  [
    () => image.conv(ones([1, 1, 3, 3]), { stride: [1, 2], padding: [[1, 0], 1] }),
    "f32[1, 1, 3, 2]",
    [10, 24, 27, 54, 51, 90],
  ],
  [
    () => a.reshape([1, 1, 2, 2]).convTranspose(ones([1, 1, 2, 2]), { stride: 2 }),
    "f32[1, 1, 4, 4]",
    [4, 4, 1, 1, 4, 4, 1, 1, 1, 1, 3, 3, 1, 1, 3, 3],
  ],
  [() => image.maxPool([4, 2]), "f32[1, 1, 1, 2]", [13, 15]],
]);

family("complex numbers", [
  [() => z.mul(z), "c64[2]", [-3, 4, 8.75, -3]],
  [() => z.add(1), "c64[2]", [2, 2, -2, 0.5]],
  [() => z.abs(), "f32[2]", [2.23607, 3.04138]],
  [() => z.angle(), "f32[2]", [1.10715, 2.97644]],
  [() => z.conj(), "c64[2]", [1, -2, -3, -0.5]],
  [() => z.exp(), "c64[2]", [-1.1312, 2.47173, 0.0436923, 0.0238692]],
  [() => real(z), "f32[2]", [1, -3]],
  [() => imag(z), "f32[2]", [2, 0.5]],
  [() => x.mul(complex(0, 1)).add(1), "c64[3]", [1, -1.5, 1, 0.5, 1, 2.5]],
  [() => z.viewAsReal(), "f32[2, 2]", [1, 2, -3, 0.5]],
  [() => a.cast("f64").viewAsComplex(), "c128[2]", [4, 1, 1, 3]],
  [() => full(2, [1], "c64"), "c64[1]", [2, 0]],
  [() => tensor(Float64Array.of(1, 2, 3, 4), undefined, "c128"), "c128[2]", [1, 2, 3, 4]],
]);

family("Fourier transforms", [
  [() => fft.fft(x), "c64[3]", [1.5, 0, -3, 1.73205, -3, -1.73205]],
  [() => fft.ifft(z, 3), "c64[3]", [-0.666667, 0.833333, 0.688996, -0.282692, 0.977671, 1.44936]],
  [() => fft.rfft(x, 4, 0, { norm: "ortho" }), "c64[3]", [0.75, 0, -2, -0.25, 0.25, 0]],
  [() => fft.irfft(z, 3), "f32[3]", [-1.66667, 1.04466, 1.62201]],
  [() => fft.hfft(z), "f32[2]", [-2, 4]],
  [() => fft.ihfft(x), "c64[2]", [0.5, 0, -1, -0.57735]],
  [() => fft.fftn(a), "c64[2, 2]", [9, 0, 1, 0, 1, 0, 5, 0]],
  [() => fft.ifftn(a), "c64[2, 2]", [2.25, 0, 0.25, 0, 0.25, 0, 1.25, 0]],
  [() => fft.rfftn(m), "c64[2, 2]", [15, 0, -3, 0, -3, 0, 6, 1.73205]],
  [() => fft.irfftn(fft.rfftn(m), [2, 3]), "f32[2, 3]", [3, 1, 2, 0, 5, 4]],
  [() => fft.fftfreq(4, 0.5), "f32[4]", [0, 0.5, -1, -0.5]],
  [() => fft.rfftfreq(4), "f32[3]", [0, 0.25, 0.5]],
  [() => fft.fftshift(x), "f32[3]", [2.5, -1.5, 0.5]],
  [() => fft.ifftshift(x), "f32[3]", [0.5, 2.5, -1.5]],
]);

family("linear algebra", [
  [() => linalg.cholesky(a, { upper: true }), "f32[2, 2]", [2, 0.5, 0, 1.65831]],
  [() => linalg.cross(x, p), "f32[3]", [-0.5, 6.625, -1.625]],
  [() => linalg.det(stack([a, a.mul(2)])), "f32[2]", [11, 44]],
  [() => linalg.diagonal(m, 1), "f32[2]", [1, 4]],
  [() => real(linalg.eig(a).eigenvalues).sort(), "f32[2]", [2.38197, 4.61803]],
  [() => imag(linalg.eigvals(tensor([0, -2, 1, 0], [2, 2]))).sort(), "f32[2]", [-1.41421, 1.41421]],
  [() => linalg.eigh(a).eigenvectors.abs(), "f32[2, 2]", [0.525731, 0.850651, 0.850651, 0.525731]],
  [() => linalg.eigvalsh(a), "f32[2]", [2.38197, 4.61803]],
  [() => linalg.inv(a), "f32[2, 2]", [0.272727, -0.0909091, -0.0909091, 0.363636]],
  [() => linalg.inv(tensor([1, 2, 3, 0, 0, 0, 0, 1], [2, 2], "c64")), "c64[2, 2]", [0.2, -0.4, 1.2, 0.6, 0, 0, 0, -1]],
  [() => linalg.matrixNorm(m), "f32[]", [7.4162]],
  [() => linalg.matrixNorm(m, { ord: 2 }), "f32[]", [6.80012]],
  [() => linalg.matrixPower(a, -2), "f32[2, 2]", [0.0826446, -0.0578512, -0.0578512, 0.140496]],
  [() => linalg.matrixRank(m, { rtol: 0.9 }), "i64[]", [1]],
  [() => linalg.outer(x, p), "f32[3, 3]", [-0.375, -1.5, -6, 0.125, 0.5, 2, 0.625, 2.5, 10]],
  [() => linalg.pinv(m), "f32[3, 2]", [0.303704, -0.0962963, -0.0592593, 0.140741, 0.0740741, 0.0740741]],
  [() => linalg.qr(m).r.abs(), "f32[2, 3]", [3, 1, 2, 0, 5, 4]],
  [() => linalg.slogdet(a).logabsdet, "f32[]", [2.3979]],
  [() => linalg.solve(a, m), "f32[2, 3]", [0.818182, -0.181818, 0.181818, -0.272727, 1.72727, 1.27273]],
  [
    () => linalg.svd(m, { fullMatrices: false }).vh.abs(),
    "f32[2, 3]",
    [0.164976, 0.736927, 0.655532, 0.940156, 0.318407, 0.121337],
  ],
  [() => linalg.svdvals(m), "f32[2]", [6.80012, 2.95945]],
  [() => linalg.trace(a), "f32[]", [7]],
  [() => linalg.vectorNorm(m, 1, { ord: Infinity }), "f32[2]", [3, 5]],
]);

family("indices", [
  [() => cube.index([1, -1]), "i32[4]", [20, 21, 22, 23]],
  [() => cube.index([":", "1:", "::-2"]), "i32[2, 2, 2]", [7, 5, 11, 9, 19, 17, 23, 21]],
  [() => cube.index(["...", 0, null]), "i32[2, 3, 1]", [0, 4, 8, 12, 16, 20]],
  [() => cube.index([0, { start: -2, stop: 9 }, { step: 3 }]), "i32[2, 2]", [4, 7, 8, 11]],
  [() => m.index([[1, 0]]), "f32[2, 3]", [0, 5, 4, 3, 1, 2]],
  [() => cube.index([[1, 0], ":", ids(3, -4)]), "i32[2, 3]", [15, 19, 23, 0, 4, 8]],
  [() => m.index([[]]), "f32[0, 3]", []],
  [() => m.indexPut([0, "1:"], 9), "f32[2, 3]", [3, 9, 9, 0, 5, 4]],
  [() => m.indexPut([":", [2, 0]], a), "f32[2, 3]", [1, 1, 4, 3, 5, 1]],
  [() => n.indexPut([[0, 0, 2]], 1, { reduce: "sum" }), "i32[3]", [9, -3, 3]],
  [() => m.indexPut([m.greater(2)], 0), "f32[2, 3]", [0, 1, 2, 0, 0, 0]],
  [() => b.indexPut([1], true), "bool[3]", [1, 1, 1]],
  [() => m.slice(1, 1, Infinity), "f32[2, 2]", [1, 2, 5, 4]],
  [() => m.slice([0], [1]), "f32[1, 3]", [3, 1, 2]],
  [() => m.slice([0, 1], [1, -1]), "f32[1, 2]", [1, 2]],
  [() => m.slice([1]), "f32[1, 3]", [0, 5, 4]],
]);

family("sizes that depend on values", [
  [() => m.booleanMask(m.greater(2)), "f32[3]", [3, 5, 4]],
  [() => m.transpose().booleanMask(b), "f32[2, 2]", [3, 0, 2, 4]],
  [async () => (await m.nonzero())[1], "i64[5]", [0, 1, 2, 1, 2]],
  [() => m.repeatEach(ids(0, 2), 0), "f32[2, 3]", [0, 5, 4, 0, 5, 4]],
  [() => x.repeatEach(ids(1, 0, 2)), "f32[3]", [-1.5, 2.5, 2.5]],
  [async () => (await ids(5, 2, 5).unique()).values, "i64[2]", [2, 5]],
  [async () => (await ids(5, 2, 5).unique()).indices, "i64[2]", [1, 0]],
  [async () => (await ids(5, 2, 5).unique()).inverseIndices, "i64[3]", [1, 0, 1]],
  [async () => (await ids(5, 2, 5).unique()).counts, "i64[2]", [1, 2]],
]);
