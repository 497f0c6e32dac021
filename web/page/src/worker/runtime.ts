import type { HostTensor } from "../protocol.js";
import type { Report } from "../report.js";

/** Tensorweft or onnxruntime-web, as the timing of a model sees them. */
export interface Runtime {
  /** What marks its reports. */
  keys: Partial<Report>;
  /** Compiles the model, and gives a function that runs it once on `inputs`. */
  load(inputs: HostTensor[]): Promise<() => Promise<HostTensor[]>>;
  /** Runs it once with no optimisation, if the runtime has such a setting. */
  runPlainly?(inputs: HostTensor[]): Promise<HostTensor[]>;
}
