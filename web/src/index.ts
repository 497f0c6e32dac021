/// <reference lib="dom" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export { clearCache } from "./cache.js";
export { cond, whileLoop } from "./control.js";
export { arange, full, ones, tensor, zeros, type TensorData } from "./create.js";
export { devices, type DeviceChoice, type DeviceId, type DeviceInfo } from "./devices.js";
export type { Chosen, Complex, DType, Elements, Floating, Item, Promoted, Quotient, Real, Widened } from "./dtypes.js";
export type { NestedArray } from "./elements.js";
export { configure, memory, ready, type Configuration, type MemoryUse } from "./engine.js";
export { TensorweftError, type ErrorKind } from "./errors.js";
export * as fft from "./fft.js";
export * from "./functions.js";
export { TokenGenerator, type GenerateOptions } from "./generator.js";
export { customGradient, evalAll, grad, valueAndGrad } from "./gradient.js";
export { draw, type DrawOptions } from "./draw.js";
export { fromGpuBuffer, gpuDevice, toGpuBuffer, useGpuDevice } from "./gpu-buffers.js";
export { imageTensor, type ImageOptions, type ImageSource } from "./image.js";
export type { IndexPart, IndexPutOptions, Slice } from "./indexing.js";
export { jit, Tracer } from "./jit.js";
export * as layers from "./layers.js";
export type { Init, Layer, Scope } from "./layer.js";
export * as linalg from "./linalg.js";
export { load, loadTokenGenerator, loadLayer, type LoadOptions } from "./load.js";
export { Model, type ModelDevice, type Outputs, type Port, type RunOptions } from "./model.js";
export type * from "./ops.js";
export type * from "./options.js";
export { pipeline, type CallOptions, type Pipeline, type PipelineInput, type PipelineOptions } from "./pipeline.js";
export type { Entity, Features, PipelineResults, Scored } from "./pipeline-results.js";
export * as random from "./random.js";
export { scan, type ScanOptions } from "./scan.js";
export { scope } from "./scope.js";
export { Size } from "./size.js";
export type { ModelSource, Progress } from "./sources.js";
export { Tensor, type Operand, type Unique } from "./tensor.js";
export { createTrainer, Trainer, type Epoch, type Examples, type FitOptions, type Metrics } from "./trainer.js";
export type { Loss, Optimizer, Schedule, TrainerOptions } from "./trainer-options.js";
export type { TensorTree } from "./trees.js";
export { vmap, type VmapOptions } from "./vmap.js";
