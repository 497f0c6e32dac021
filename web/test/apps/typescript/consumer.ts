// Its tsconfig.json names neither the DOM nor Symbol.dispose: the package's types must bring what they need.

import { load, memory, scan, tensor, TensorweftError, type ErrorKind, type Tensor } from "tensorweft";

interface RunRequest {
  source: string;
  input: { shape: number[]; data: number[] };
}

async function run({ source, input }: RunRequest) {
  using model = await load(source);
  using x: Tensor<"f32"> = tensor(input.data, input.shape);
  using outputs = await model.run({ x });
  const found = [];
  for (const output of Object.values(outputs)) {
    using floats = output.cast("f32");
    const data: Float32Array = await floats.data();
    found.push({ shape: output.shape, data: [...data] });
  }
  return { outputs: found, tensorsDuring: memory().tensors };
}

export async function runAndCount(request: RunRequest) {
  return { ...(await run(request)), tensorsAfter: memory().tensors };
}

export function kindOf(error: unknown): ErrorKind | undefined {
  return error instanceof TensorweftError ? error.kind : undefined;
}

/** Never called. It stops compiling if the types decay to `any`. */
export async function mistakes(): Promise<Float32Array> {
  // @ts-expect-error No such device.
  const model = await load("model.onnx", { device: "cuda" });
  // @ts-expect-error An array is not a tensor.
  await model.run({ x: [1, 2] });
  const [{ total }, [doubled]] = scan(
    (carry, x) => [carry, [x.add(x)]],
    { total: tensor(0, [], "i32") },
    tensor([1], [1], "f64"),
  );
  // @ts-expect-error A scan keeps the dtype of its carry.
  (await total.data()) satisfies Float32Array;
  // @ts-expect-error And of its outputs.
  (await doubled.data()) satisfies Float32Array;
  // @ts-expect-error Positions are bigints.
  return tensor([1, 2]).argmax().data();
}
