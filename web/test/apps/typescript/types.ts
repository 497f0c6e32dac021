// Never run. It compiles only if each result has the type of its dtype.

import {
  complex,
  concat,
  cond,
  customGradient,
  eye,
  fft,
  grad,
  linalg,
  load,
  tensor,
  valueAndGrad,
  vmap,
  whileLoop,
  zeros,
  type DType,
  type Tensor,
} from "tensorweft";

type Same<A, B> = [A, B] extends [B, A] ? (0 extends 1 & A ? false : true) : false;

/** `is<T>()(value)` compiles if the value has exactly that type. */
declare function is<Expected>(): <Found>(
  value: Found,
  ...mismatch: Same<Found, Expected> extends true ? [] : [never]
) => void;
declare function has<D extends DType>(
  dtype: D,
): <T extends Tensor>(x: T, ...mismatch: Same<T["dtype"], D> extends true ? [] : [never]) => void;

export async function firstExample(pixels: Float32Array): Promise<number> {
  const model = await load("/resnet50.onnx");
  const { logits } = await model.run({ pixel_values: tensor(pixels, [1, 3, 224, 224]) });
  const scores = await logits.data();
  const { ids, other } = await model.run<{ ids: "i64" }>({ logits });
  is<BigInt64Array>()(await ids.data());
  has("f32")(other);
  return Math.max(...scores);
}

export async function dtypes(unknown: Tensor): Promise<void> {
  const x = tensor([1, 2]);
  const n = tensor(Int32Array.of(1));
  const mask = tensor([true]);
  has("i32")(n.add(1));
  has("f64")(n.mul(0.5));
  has("f64")(x.add(n));
  has("f64")(n.matmul(x));
  has("f32")(x.mul(mask));
  has("f32")(x.matmul(unknown));
  has("i64")(mask.mul(2));
  has("f32")(tensor(Uint8Array.of(1)).div(255));
  has("f32")(mask.select(0, x));
  has("f32")(mask.select(1, 0));
  has("i64")(n.sum(0, { keepDims: true }));
  has("u8")(n.sum(0, { dtype: "u8" }));
  has("f64")(n.std());
  has("f32")(eye(2));
  has("bool")(zeros([1], "bool"));
  has("i32")(concat([n, n]).index([0, "1:", null]));
  has("c64")(complex(0, 1));
  has("c128")(fft.rfft(n));
  has("f32")(fft.irfft(fft.rfft(x)));
  has("f32")(linalg.svd(fft.fft(x)).s);
  has("c64")(linalg.eig(x).eigenvalues);
  is<Float32Array>()(await fft.fft(x).data());
  is<number>()(await x.item());
  is<bigint>()(await x.argmax().item());
  is<boolean>()(await mask.item());
  is<[number, number]>()(await fft.fft(x).item());
  (await x.array()) as number[][];
  // @ts-expect-error It would be a begin and a size in TF.js.
  x.slice(0, 1);
  // @ts-expect-error No such mode.
  x.pad(1, "zeros");
  // @ts-expect-error It gives i64, unless an option says otherwise.
  n.sum() satisfies Tensor<"f32">;
}

export function transforms(all: Tensor[]): void {
  const x = tensor([1, 2]);
  const parameters = { weight: x, layers: [tensor([1], [1], "f64")] };
  has("f32")(grad(({ weight }, y) => weight.mul(y).sum(), [parameters, x])[0].weight);
  const { gradients, aux } = valueAndGrad((y) => [y.sum(), { best: y.argmax() }], [x], { hasAux: true });
  has("f32")(gradients[0]);
  has("i64")(aux.best);
  is<Tensor[]>()(grad((first: Tensor) => first.sum(), all));
  has("bool")(vmap((row) => [row, row.less(0)], [x])[1]);
  has("f32")(
    cond(
      x.any(),
      (y) => ({ y }),
      (y) => ({ y: y.neg() }),
      [x],
    ).y,
  );
  has("f32")(
    whileLoop(
      ([y]) => y.all(),
      ([y]) => [y.sub(1)],
      [x],
    )[0],
  );
  has("f32")(customGradient((y) => ({ value: y.round(), gradient: (upstream) => [upstream] }), [x]));
}
