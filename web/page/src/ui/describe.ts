// What a report is of, and where it ran, in words.

import { precisionOf, type Report } from "../report.js";
import { counted, shapeText } from "./format.js";

const NATIVE_APIS = new Map([
  ["cpu", "Native CPU"],
  ["cuda", "CUDA"],
  ["rocm", "ROCm"],
  ["wgpu", "Native wgpu"],
]);

export interface Measure {
  value: number;
  unit: "GFLOP/s" | "GB/s" | "images/s" | "ms";
}

export function measureOf({ gflops_per_s, gb_per_s, images_per_second, median_ms }: Report): Measure {
  if (images_per_second != null) return { value: images_per_second, unit: "images/s" };
  if (gflops_per_s != null) return { value: gflops_per_s, unit: "GFLOP/s" };
  return gb_per_s != null ? { value: gb_per_s, unit: "GB/s" } : { value: median_ms, unit: "ms" };
}

/** A model's name without its path, so that `models/vit/onnx/model.onnx` meets `vit.onnx` in one chart. */
export function subjectOf({ model, train }: Report): string {
  if (train) return `${model} training`;
  const parts = model.replace(/\.onnx$/i, "").split(/[\\/]/);
  return parts.findLast((part) => !["", ".", "model", "onnx"].includes(part)) ?? (model || "unnamed");
}

export function isWrong({ check }: Report): boolean {
  return check?.passed === false;
}

/** The colour of its bar. */
export function seriesOf({ software, runtime, browser, device }: Report): string {
  if (software) return "software";
  if (runtime) return "peer";
  if (device === "cpu") return browser ? "wasm" : "cpu";
  return device === "webgpu" ? "webgpu" : "gpu";
}

export function placeOf(report: Report): string {
  const { device, software, browser } = report;
  // Only a model can be run by another runtime, so only there is ours named.
  const runtime = report.runtime ?? (measureOf(report).unit === "ms" && "Tensorweft");
  const api = device.split(":")[0] ?? "";
  const apiName = api === "webgpu" ? "WebGPU" : api === "cpu" && browser ? "wasm" : (NATIVE_APIS.get(api) ?? api);
  const place = software ? `${apiName} in software` : apiName;
  return runtime ? `${runtime} · ${place}` : place;
}

export function hardwareOf({ device, device_name, threads, browser }: Report): string {
  if (device !== "cpu") return device_name;
  if (browser) return device_name.replace(/^wasm /, "");
  return threads ? `${device_name}, ${counted(threads, "thread")}` : device_name;
}

/** Inputs are in the order of their names, since `weft bench` writes them so and the page does not. */
export function sortedShapes({ input_shapes }: Report): [string, number[]][] {
  return Object.entries(input_shapes).sort(([a], [b]) => (a < b ? -1 : 1));
}

/** The size and precision of the work. Two reports of one subject are of the same work if this is the same. */
export function workOf(report: Report): string {
  const shapes = new Set(sortedShapes(report).map(([, shape]) => shapeText(shape)));
  return [precisionOf(report), [...shapes].join(", ")].filter(Boolean).join(" ");
}

/** For a language model with a KV cache: the tokens that a run takes in, over its time. */
export function tokensPerSecond({ input_shapes, median_ms }: Report): number | undefined {
  const hasCache = Object.keys(input_shapes).some((name) => name.startsWith("past"));
  const tokens = hasCache ? input_shapes.input_ids?.reduce((product, size) => product * size, 1) : undefined;
  return tokens && (1000 * tokens) / median_ms;
}
