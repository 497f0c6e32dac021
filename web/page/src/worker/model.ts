// Measures the visitor's model, from inputs on the host to outputs there.

import { load, ready, tensor } from "tensorweft";

import type { HostTensor, ModelRequest, Tasks, Tell } from "../protocol.js";
import { madeUpInputs } from "./made-up.js";
import { startOnnxRuntime } from "./onnxruntime.js";
import type { Runtime } from "./runtime.js";
import { reportOf, timed, timeRuns, warmUp } from "./timing.js";

export async function measureModel(request: ModelRequest, tell: Tell): Promise<Tasks["model"]["result"]> {
  const { label, device, shapes, seconds } = request;
  if (request.runtime !== "tensorweft" && !request.isOnnx) throw new Error("it reads only ONNX files");
  const inputs = madeUpInputs(request.inputs, shapes);
  tell(0, "fetching the runtime");
  const runtime = await (request.runtime === "tensorweft" ? startTensorweft(request) : startOnnxRuntime(request));
  tell(0.1, "loading the model");
  const [loadMs, infer] = await timed(() => runtime.load(inputs));
  let outputs: HostTensor[] = [];
  const run = async (repeat: number): Promise<void> => {
    for (let done = 0; done < repeat; done++) outputs = await infer();
  };
  tell(0.2, "warming up");
  const warmUps = await warmUp(run, seconds * 1000);
  const runs = await timeRuns(run, 1, seconds * 1000, tell);
  const keys = { input_shapes: shapes, model_fingerprint: request.fingerprint ?? null, ...runtime.keys };
  const report = { ...reportOf(label, device, { loadMs, warmUps, ...runs }), ...keys };
  tell(0.95, "checking the result");
  return { report, outputs, plainOutputs: await runtime.runPlainly?.(inputs) };
}

async function startTensorweft({ model: file, externalData, device }: ModelRequest): Promise<Runtime> {
  await ready();
  return {
    keys: {},
    load: async (inputs) => {
      const model = await load(file, { device: device.id, externalData });
      return async () => {
        const feeds = inputs.map(({ name, data, shape, dtype }) => [name, tensor(data, shape, dtype)] as const);
        const results = Object.entries(await model.run(Object.fromEntries(feeds)));
        const outputs = await Promise.all(
          results.map(async ([name, result]) => ({
            name,
            dtype: result.dtype,
            shape: result.shape,
            data: await result.data(),
          })),
        );
        for (const [, used] of [...feeds, ...results]) used.dispose();
        return outputs;
      };
    },
  };
}
