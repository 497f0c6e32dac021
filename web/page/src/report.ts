// The JSON of `weft bench --json`, as docs/command.md defines it.

export const REPORT_VERSION = 1;

export type Shapes = Record<string, number[]>;

export interface Check {
  passed: boolean;
  /** NaN and the infinities are strings. */
  error: number | string;
  tolerance: number;
  /** For a model, the run whose outputs these were compared with. */
  against?: string;
}

/** The keys that the page reads. An imported report keeps its others, and is exported with them. */
export interface Report {
  version: typeof REPORT_VERSION;
  model: string;
  input_shapes: Shapes;
  device: string;
  device_name: string;
  software: boolean;
  median_ms: number;
  model_fingerprint?: string | null;
  threads?: number | null;
  tf32?: boolean | null;
  bf16?: boolean | null;
  load_ms?: number | null;
  first_run_ms?: number | null;
  min_ms?: number | null;
  runs?: number | null;
  repeat?: number | null;
  precision?: string | null;
  gflops_per_s?: number | null;
  gb_per_s?: number | null;
  images_per_second?: number | null;
  /** Whether a run is a step of training. */
  train?: boolean | null;
  check?: Check | null;
  /** A workload's `--size`. This key and those below are the page's own. */
  size?: number | null;
  /** The user agent. */
  browser?: string | null;
  /** Absent for Tensorweft. */
  runtime?: string | null;
  runtime_version?: string | null;
}

/** Operands that were rounded on request count as a precision of their own. */
export function precisionOf({ precision, tf32, bf16 }: Report): string | null | undefined {
  if (tf32) return "tf32";
  return bf16 && (precision ?? "f32") === "f32" ? "bf16 operands" : precision;
}

export function jsonNumber(value: number): number | string {
  return Number.isFinite(value) ? value : String(value);
}
