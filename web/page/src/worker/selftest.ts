// Holds a device's kernels to the reference evaluator, as `weft selftest` does.

import { TensorweftError, type DeviceId } from "tensorweft";
import { checkCase, families } from "tensorweft/diagnostics";

import type { FamilyResult, SelftestReport, Tasks, Tell } from "../protocol.js";

/** The families take turns until the time is up. One case can take a software adapter many seconds. */
export async function selftest({ device, seconds }: Tasks["selftest"]["request"], tell: Tell): Promise<SelftestReport> {
  const results = (await families(device.id)).map(({ name, count }): FamilyResult => ({
    name,
    status: "skipped",
    cases: 0,
    cases_listed: count,
    failures: [],
  }));
  const schedule = results
    .flatMap((family) => Array.from({ length: family.cases_listed }, (_, number) => ({ family, number })))
    .sort((a, b) => a.number - b.number);
  const start = performance.now();
  const elapsed = (): number => (performance.now() - start) / 1000;
  for (const [done, { family, number }] of schedule.entries()) {
    if (done > 0 && elapsed() > seconds) break;
    tell(Math.max(done / schedule.length, elapsed() / seconds), family.name);
    const failure = await failureOf(device.id, family.name, number);
    family.cases++;
    if (failure !== undefined) family.failures.push(`case ${number}: ${failure}`);
    family.status = family.failures.length ? "failed" : "passed";
  }
  const count = (wanted: FamilyResult["status"]): number => results.filter(({ status }) => status === wanted).length;
  return {
    device: device.id,
    device_name: device.name,
    software: device.software,
    tf32: false,
    bf16: false,
    failed_checks: [],
    seconds: elapsed(),
    passed: count("passed"),
    failed: count("failed"),
    cases: results.reduce((sum, { cases }) => sum + cases, 0),
    cases_listed: schedule.length,
    families: results,
  };
}

/** An error fails its case, unless it leaves nothing to run the others on. */
function failureOf(device: DeviceId, family: string, number: number): Promise<string | undefined> {
  return checkCase(device, family, number).catch((error: unknown) => {
    if (!(error instanceof TensorweftError) || ["device-unavailable", "crashed"].includes(error.kind)) throw error;
    return error.message;
  });
}
