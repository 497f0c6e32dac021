// Times runs within a budget, and makes the part of a report that models and workloads share.

import type { DeviceInfo } from "tensorweft";

import type { Tell } from "../protocol.js";
import { REPORT_VERSION, type Report } from "../report.js";

/** Set when the page is built. */
declare const WEFT_VERSION: string;

const WARM_UP_RUNS = 3;
const MAX_RUNS = 20;
/** Browsers round their clocks, some to a whole millisecond. */
const MIN_RUN_MS = 10;

/** Does the work `repeat` times, and waits for it. */
export type Run = (repeat: number) => Promise<void>;

export interface Timing {
  loadMs: number;
  /** Each warm-up run, whole. */
  warmUps: number[];
  repeat: number;
  /** Each timed run, over `repeat`. */
  times: number[];
}

export async function timed<T>(work: () => Promise<T>): Promise<[ms: number, result: T]> {
  const start = performance.now();
  const result = await work();
  return [performance.now() - start, result];
}

/** The first run may be slow from compiling, so it says nothing of whether there is time for more. */
export async function warmUp(run: Run, budgetMs: number): Promise<number[]> {
  const times: number[] = [];
  do times.push((await timed(() => run(1)))[0]);
  while (times.length < WARM_UP_RUNS && (times.at(-1) ?? 0) < budgetMs);
  return times;
}

/** At least one timed run. Work that is too quick for the clock is repeated until it is not. */
export async function timeRuns(
  run: Run,
  leastRepeat: number,
  budgetMs: number,
  tell: Tell,
): Promise<Pick<Timing, "repeat" | "times">> {
  let [repeat, spentMs] = [leastRepeat, 0];
  let times: number[] = [];
  while (!times.length || (times.length < MAX_RUNS && spentMs < budgetMs)) {
    tell(0.4 + 0.55 * Math.min(1, Math.max(times.length / MAX_RUNS, spentMs / budgetMs)), `run ${times.length + 1}`);
    const [ms] = await timed(() => run(repeat));
    spentMs += ms;
    if (ms < MIN_RUN_MS) [repeat, times] = [repeat * (ms < MIN_RUN_MS / 4 ? 8 : 2), []];
    else times.push(ms / repeat);
  }
  return { repeat, times };
}

export function reportOf(model: string, device: DeviceInfo, timing: Timing): Omit<Report, "input_shapes"> {
  const { loadMs, warmUps, repeat, times } = timing;
  const sorted = times.toSorted((a, b) => a - b);
  const middle = sorted.slice((sorted.length - 1) >> 1, (sorted.length >> 1) + 1);
  const report = {
    version: REPORT_VERSION,
    weft_version: WEFT_VERSION,
    model,
    device: device.id,
    device_name: device.name,
    software: device.software,
    browser: navigator.userAgent,
    threads: device.limits.threads ?? 1,
    tf32: false,
    bf16: false,
    failed_checks: [],
    tuned_products: 0,
    counts: null,
    load_ms: loadMs,
    first_run_ms: warmUps[0],
    second_run_ms: warmUps[1],
    warmup_runs: warmUps.length,
    runs: times.length,
    repeat,
    median_ms: mean(middle),
    min_ms: sorted[0],
    mean_ms: mean(times),
    times_ms: times,
    profile: null,
    baseline: null,
  } as const;
  return report;
}

function mean(values: number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}
