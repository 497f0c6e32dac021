// Holds a device's kernels to the reference evaluator, as `weft selftest` does.

import { TensorweftError, type DeviceId } from "tensorweft";
import { checkCase, families } from "tensorweft/diagnostics";

import type { FamilyResult, SelftestReport, Tasks, Tell } from "../protocol.js";

/** The families take turns, and each gets its first case however short the time is. */
export async function selftest({ device, seconds }: Tasks["selftest"]["request"], tell: Tell): Promise<SelftestReport> {
  const results = (await families(device.id)).map(({ name, count }): FamilyResult => ({
    name,
    status: "passed",
    cases: 0,
    cases_listed: count,
    failures: [],
  }));
  const turns = results
    .flatMap((family) => Array.from({ length: family.cases_listed }, (_, number) => ({ family, number })))
    .sort((a, b) => a.number - b.number);
  const start = performance.now();
  const elapsed = (): number => (performance.now() - start) / 1000;
  for (const [done, { family, number }] of turns.entries()) {
    if (number > 0 && elapsed() > seconds) break;
    tell(Math.max(done / turns.length, Math.min(elapsed() / seconds, done / results.length)), family.name);
    const failure = await failureOf(device.id, family.name, number);
    family.cases++;
    if (failure === undefined) continue;
    family.status = "failed";
    family.failures.push(`case ${number}: ${failure}`);
  }
  const failed = results.filter(({ status }) => status === "failed").length;
  return {
    device: device.id,
    device_name: device.name,
    software: device.software,
    tf32: false,
    seconds: elapsed(),
    passed: results.length - failed,
    failed,
    cases: results.reduce((sum, { cases }) => sum + cases, 0),
    cases_listed: turns.length,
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
