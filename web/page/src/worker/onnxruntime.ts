// onnxruntime-web, which is fetched only when it is asked for.

import type { Tensor } from "onnxruntime-web";
import type { DType } from "tensorweft";

import type { HostTensor, ModelRequest } from "../protocol.js";
import type { Runtime } from "./runtime.js";

const TYPES: Partial<Record<DType, Tensor.Type>> = {
  bool: "bool",
  u8: "uint8",
  i8: "int8",
  u16: "uint16",
  i16: "int16",
  u32: "uint32",
  i32: "int32",
  u64: "uint64",
  i64: "int64",
  f16: "float16",
  f32: "float32",
  f64: "float64",
};
const DTYPES = new Map(Object.entries(TYPES).map(([dtype, type]) => [type, dtype as DType]));

const { Float16Array } = globalThis as { Float16Array?: new (values: ArrayLike<unknown>) => Uint16Array };

export async function startOnnxRuntime({ model, externalData, device }: ModelRequest): Promise<Runtime> {
  const onGpu = device.id === "webgpu";
  const ort = await (onGpu ? import("onnxruntime-web/webgpu") : import("onnxruntime-web/wasm"));
  const stem = new URL(`onnxruntime/ort-wasm-simd-threaded${onGpu ? ".asyncify" : ""}`, import.meta.url).href;
  // Fetched here, so that the download is no part of the time to load the model.
  const binary = await fetch(`${stem}.wasm`);
  if (!binary.ok) throw new Error(`cannot fetch ${binary.url}: the server answered ${binary.status}`);
  ort.env.wasm.wasmBinary = await binary.arrayBuffer();
  ort.env.wasm.wasmPaths = { mjs: `${stem}.js`, wasm: `${stem}.wasm` };
  ort.env.wasm.numThreads = device.limits.threads ?? 1;
  // The adapter that Tensorweft asks for.
  ort.env.webgpu.powerPreference = "high-performance";

  const toFeed = ({ name, dtype, data, shape }: HostTensor): [string, Tensor] => {
    const type = TYPES[dtype];
    if (!type) throw new Error(`input "${name}" is ${dtype}, which onnxruntime-web does not take`);
    return [name, new ort.Tensor(type, dtype === "f16" ? new (halves())(data) : data, shape)];
  };
  const load = async (inputs: HostTensor[], level: "all" | "disabled"): ReturnType<Runtime["load"]> => {
    const feeds = Object.fromEntries(inputs.map(toFeed));
    const session = await ort.InferenceSession.create(await model.arrayBuffer(), {
      executionProviders: [onGpu ? "webgpu" : "wasm"],
      externalData: Object.entries(externalData).map(([path, data]) => ({ path, data })),
      graphOptimizationLevel: level,
    });
    return async () => {
      const results = await session.run(feeds);
      return session.outputNames.map((name) => toOutput(name, results[name]));
    };
  };
  return {
    keys: {
      runtime: "onnxruntime-web",
      runtime_version: ort.env.versions.web,
      // Its wasm is not the build that Tensorweft's name for the device describes.
      ...(onGpu ? {} : { device_name: device.name.replace("relaxed ", "") }),
    },
    load: (inputs) => load(inputs, "all"),
    runPlainly: async (inputs) => (await load(inputs, "disabled"))(),
  };
}

function toOutput(name: string, result: Tensor | undefined): HostTensor {
  const dtype = result && DTYPES.get(result.type);
  if (!dtype) throw new Error(`output "${name}" is not a tensor of numbers`);
  // Without the class, the data would be raw bits.
  if (dtype === "f16") halves();
  return { name, dtype, shape: result.dims, data: result.data as HostTensor["data"] };
}

function halves(): NonNullable<typeof Float16Array> {
  if (!Float16Array) throw new Error("f16 inputs and outputs need Float16Array, which this browser lacks");
  return Float16Array;
}
