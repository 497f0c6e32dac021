/// <reference lib="dom" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export { clearCache } from "./cache.js";
export { arange, full, tensor, type TensorData } from "./create.js";
export { devices, type DeviceChoice, type DeviceId, type DeviceInfo } from "./devices.js";
export type { DType, Elements, Floating, Promoted, Quotient, Widened } from "./dtypes.js";
export { configure, memory, ready, type Configuration, type MemoryUse } from "./engine.js";
export { TensorweftError, type ErrorKind } from "./errors.js";
export { TokenGenerator, type GenerateOptions } from "./generator.js";
export { evalAll, grad, valueAndGrad } from "./gradient.js";
export { imageTensor, type ImageOptions, type ImageSource } from "./image.js";
export { jit, Tracer } from "./jit.js";
export * as layers from "./layers.js";
export type { Init, Layer, Scope } from "./layer.js";
export { load, loadTokenGenerator, loadLayer, type LoadOptions } from "./load.js";
export { Model, type ModelDevice, type Outputs, type Port, type RunOptions } from "./model.js";
export type * from "./ops.js";
export { scan, type ScanOptions, type TensorTree } from "./scan.js";
export { scope } from "./scope.js";
export { Size } from "./size.js";
export type { ModelSource, Progress } from "./sources.js";
export { concat, einsum, Tensor } from "./tensor.js";
export { createTrainer, Trainer, type Epoch, type Examples, type FitOptions, type Metrics } from "./trainer.js";
export type { Loss, Optimizer, Schedule, TrainerOptions } from "./trainer-options.js";
