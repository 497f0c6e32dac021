// What the page asks of a Worker, and what comes back.

import type { DeviceId, DeviceInfo, DType, Elements } from "tensorweft";
import type { ModelFacts } from "tensorweft/diagnostics";

import type { Report, Shapes } from "./report.js";

/** Offered beside the workloads. They take long, so they are not chosen at first. */
export const RESNETS = ["resnet50", "resnet50-train"];

export interface Survey {
  devices: DeviceInfo[];
  /** Why there is no WebGPU device, if there is none. */
  noWebGpu: string | undefined;
  workloads: { name: string; defaultSize: number }[];
}

export interface WorkloadRequest {
  workload: Survey["workloads"][number];
  precision: DType;
  device: DeviceInfo;
  seconds: number;
}

export interface ModelFiles {
  model: File;
  /** By the path that the model gives each. */
  externalData: Record<string, File>;
}

export interface InspectedModel extends ModelFiles, ModelFacts {
  /** As `weft bench` computes it. A page that is not secure has no way to. */
  fingerprint: string | undefined;
  /** Only then can onnxruntime-web read it. */
  isOnnx: boolean;
}

export interface ModelRequest extends InspectedModel {
  label: string;
  shapes: Shapes;
  runtime: "tensorweft" | "onnxruntime-web";
  device: DeviceInfo;
  seconds: number;
}

export interface HostTensor {
  name: string;
  dtype: DType;
  shape: readonly number[];
  data: Elements[DType];
}

export interface ModelResult {
  report: Report;
  outputs: HostTensor[];
  /** Those of onnxruntime-web with its optimisations off, which change the roundings. */
  plainOutputs: HostTensor[] | undefined;
}

export interface FamilyResult {
  name: string;
  /** `skipped` if the time ran out before its first case. */
  status: "passed" | "failed" | "skipped";
  cases: number;
  cases_listed: number;
  failures: string[];
}

/** The JSON of `weft selftest --json`. */
export interface SelftestReport {
  device: DeviceId;
  device_name: string;
  software: boolean;
  tf32: false;
  bf16: false;
  failed_checks: [];
  seconds: number;
  passed: number;
  failed: number;
  cases: number;
  cases_listed: number;
  families: FamilyResult[];
}

export interface Tasks {
  survey: { request: undefined; result: Survey };
  workload: { request: WorkloadRequest; result: Report };
  inspect: { request: File[]; result: InspectedModel };
  model: { request: ModelRequest; result: ModelResult };
  selftest: { request: { device: DeviceInfo; seconds: number }; result: SelftestReport };
}

export interface Order<Name extends keyof Tasks = keyof Tasks> {
  task: Name;
  request: Tasks[Name]["request"];
  /** `undefined` leaves the choice to the package. */
  threads: number | undefined;
}

/** `fraction` is of the one task, from 0 to 1. */
export type Tell = (fraction: number, doing: string) => void;

export type Reply<Result> =
  | { type: "progress"; fraction: number; doing: string }
  | { type: "done"; result: Result }
  | { type: "failed"; message: string; kind: string | undefined };
