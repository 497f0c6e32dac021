// Measures a built-in workload, at the largest size that the device manages in the time given.

import {
  describeWorkload,
  loadWorkload,
  type WorkloadSpec,
  type WorkloadInfo,
  type LoadedWorkload,
} from "tensorweft/diagnostics";

import type { Tell, WorkloadRequest } from "../protocol.js";
import { jsonNumber, type Report } from "../report.js";
import { reportOf, timed, timeRuns, warmUp } from "./timing.js";

/** The flops or bytes of the first probe: a few hundredths of a second on the slowest software adapter. */
const PROBE_AMOUNT = 2e6;
/** The size is chosen so that about this many runs fit the budget. */
const RUNS_IN_BUDGET = 5;
/** As in `weft bench`: waiting for a GPU can take as long as a fast kernel does. */
const REPEAT_ON_A_GPU = 10;

type Rung = WorkloadSpec & WorkloadInfo;

interface Probe {
  rung: Rung;
  loaded: LoadedWorkload;
  loadMs: number;
  warmUps: number[];
  /** One run, less the time that any wait for the device takes. */
  workMs: number;
}

export async function measureWorkload(request: WorkloadRequest, tell: Tell): Promise<Report> {
  const { device, seconds, precision } = request;
  const runBudgetMs = (seconds * 1000) / RUNS_IN_BUDGET;
  const { rung, loaded, loadMs, warmUps, workMs } = await climb(request, runBudgetMs, tell);
  const onAGpu = device.id === "webgpu" && !device.software;
  const leastRepeat = onAGpu ? Math.max(1, Math.min(REPEAT_ON_A_GPU, Math.floor(runBudgetMs / workMs))) : 1;
  const runs = await timeRuns((repeat) => loaded.run(repeat), leastRepeat, seconds * 1000, tell);
  tell(0.95, "checking the result");
  const check = await loaded.check();
  const report = reportOf(rung.workload, device, { loadMs, warmUps, ...runs });
  const rate = rung.amount / report.median_ms / 1e6;
  return {
    ...report,
    input_shapes: rung.inputShapes,
    size: rung.size,
    precision,
    gflops_per_s: rung.unit === "flops" ? rate : null,
    gb_per_s: rung.unit === "bytes" ? rate : null,
    check: { ...check, error: jsonNumber(check.error) },
  };
}

/** Halves of the default size, smallest first. Devices of like speed thus end at the very same size. */
async function ladder({ workload, precision }: WorkloadRequest): Promise<[Rung, ...Rung[]]> {
  const rungAt = async (size: number): Promise<Rung> => {
    const spec = { workload: workload.name, size, batch: 1, precision };
    return { ...spec, ...(await describeWorkload(spec)) };
  };
  const rungs: [Rung, ...Rung[]] = [await rungAt(workload.defaultSize)];
  while (rungs[0].amount > PROBE_AMOUNT && rungs[0].size > 1) rungs.unshift(await rungAt(rungs[0].size >> 1));
  return rungs;
}

/** Goes up the ladder while the next rung promises to fit, and gives the last, loaded and warm. */
async function climb(request: WorkloadRequest, runBudgetMs: number, tell: Tell): Promise<Probe> {
  const [first, ...higher] = await ladder(request);
  // The quickest run of all is mostly latency, which does not grow with the size.
  let latencyMs = Infinity;
  const probe = async (rung: Rung, fraction: number): Promise<Probe> => {
    tell(0.4 * fraction, `trying size ${rung.size}`);
    const [loadMs, loaded] = await timed(() => loadWorkload(rung, request.device.id));
    const warmUps = await warmUp((repeat) => loaded.run(repeat), Infinity);
    latencyMs = Math.min(latencyMs, ...warmUps);
    return { rung, loaded, loadMs, warmUps, workMs: Math.min(...warmUps) - latencyMs };
  };
  let reached = await probe(first, 0);
  for (const [at, next] of higher.entries()) {
    if (reached.workMs * (next.amount / reached.rung.amount) > runBudgetMs) break;
    reached.loaded.dispose();
    reached = await probe(next, (at + 1) / (higher.length + 1));
  }
  return reached;
}
