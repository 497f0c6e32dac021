// A smoke test in Firefox, whose wasm engine and WebGPU share nothing with Chromium's.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { test } from "node:test";

import { temporaryFolder, withProcess } from "./projects.js";
import { absent, assertOutputs, WEB } from "./support.js";

const firefox = process.env.WEFT_FIREFOX || ["/usr/bin/firefox-esr", "/usr/bin/firefox"].find(existsSync);
// With only loopback, Firefox's background requests go nowhere.
const OFFLINE = [
  "unshare",
  "--map-root-user",
  "--net",
  "sh",
  "-c",
  'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@"',
  "sh",
];

function whyNot() {
  if (!firefox) return absent("there is no Firefox; install it, or name it in WEFT_FIREFOX", "firefox-esr");
  const [command, ...args] = [...OFFLINE, "true"];
  return spawnSync(command, args).status !== 0 && "no network namespace can be made with unshare and ip";
}

/** Returns the device that the run was on. */
function check({ error, device, outputs }, id) {
  assert.equal(error, undefined);
  assert.equal(device.id, id);
  assertOutputs("layer", 0, outputs);
  return device;
}

test("Firefox runs a model", { skip: whyNot() }, async (t) => {
  const command = [...OFFLINE, process.execPath, "test/firefox-visit.js", firefox, temporaryFolder()];
  const report = await withProcess(WEB, command, { pattern: /(?<=^report: ).*\n/m }, JSON.parse);
  assert.equal(report.error, undefined);
  t.diagnostic(report.browser);

  await t.test("on wasm, with a thread for each core", (t) => {
    const { name, reason, limits } = check(report.cpu, "cpu");
    assert.equal(limits.threads > 1, report.cores > 1, reason);
    t.diagnostic(name);
  });
  await t.test("on wasm with one thread, in a Worker", () => {
    assert.equal(check(report.worker, "cpu").limits.threads, 1);
  });
  const skip = !report.webgpu && absent("Firefox offers no adapter here", "firefox-esr", "lavapipe");
  await t.test("on WebGPU", { skip }, (t) => {
    const { name, software } = check(report.webgpu, "webgpu");
    t.diagnostic(`${name}, software: ${software}`);
  });
});
