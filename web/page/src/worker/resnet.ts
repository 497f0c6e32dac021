// Measures the built-in ResNet-50, on the largest images that the device manages in the time given.

import { loadResNet } from "tensorweft/diagnostics";

import type { Tell, WorkloadRequest } from "../protocol.js";
import { jsonNumber, type Check, type Report } from "../report.js";
import { reportOf, timed, timeRuns, warmUp } from "./timing.js";

const SIDES = [56, 112, 224];
const TRAINING_BATCH = 4;
const RUNS_IN_BUDGET = 3;

export async function measureResNet(
  { workload, precision, device, seconds }: WorkloadRequest,
  tell: Tell,
): Promise<Report> {
  const train = workload.name.endsWith("-train");
  const [batch, budgetMs] = [train ? TRAINING_BATCH : 1, seconds * 1000];
  for (const [at, size] of SIDES.entries()) {
    tell((0.4 * at) / SIDES.length, `trying ${size} pixels`);
    const spec = { workload: workload.name, size, batch, precision };
    const [loadMs, network] = await timed(() => loadResNet(spec, train, device.id));
    let first: number[] | undefined;
    const run = async (repeat: number): Promise<void> => {
      for (let done = 0; done < repeat; done++) {
        const result = await network.run();
        first ??= result;
      }
    };
    const warmUps = await warmUp(run, budgetMs);
    // Twice the side is four times the work.
    const goesOn = at + 1 < SIDES.length && 4 * Math.min(...warmUps) * RUNS_IN_BUDGET < budgetMs;
    const runs = goesOn ? undefined : await timeRuns(run, 1, budgetMs, tell);
    network.dispose();
    if (!runs) continue;

    tell(0.95, "checking the result");
    const twin = device.id === "cpu" ? undefined : await loadResNet(spec, train, "cpu");
    const check = twin && compare(first ?? [], await twin.run(), precision === "f32" ? 1e-3 : 1e-1);
    const report = reportOf("resnet50", device, { loadMs, warmUps, ...runs });
    const rate = (batch * 1000) / report.median_ms;
    return {
      ...report,
      ...(train && { train }),
      input_shapes: { input: [batch, 3, size, size] },
      precision,
      images_per_second: rate,
      check: check ?? null,
    };
  }
  throw new Error("the last size is always measured");
}

/** The error is a share of the largest value. */
function compare(found: number[], expected: number[], tolerance: number): Check {
  const error =
    Math.max(...expected.map((value, at) => Math.abs(value - (found[at] ?? NaN)))) /
    Math.max(...expected.map(Math.abs));
  return { passed: error <= tolerance, error: jsonNumber(error), tolerance, against: "wasm" };
}
