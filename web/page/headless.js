// `npm run page:headless`: fills in the page's own forms in Chromium, and prints what the page exports.

import { existsSync, mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";

import { launchChromium } from "../scripts/chromium.js";
import { buildSite, serveSite } from "./site.js";

const [WRONG_RESULT, BAD_USAGE, NO_DEVICE] = [1, 2, 3];
const USAGE = `Runs the benchmark page in Chromium without a window, and prints its JSON.

  [WORKLOAD...]          matmul, conv, attention, copy or nbody, all by default; or resnet50 or resnet50-train
  --model FILE           an ONNX model instead; repeat it for the model's external data
  --selftest             the kernel self-test instead
  --device NAME          cpu, webgpu, or gpu for WebGPU on hardware only; by default what the page chooses
  --seconds N            the time for each measurement, or for each device's self-test
  --threads N            wasm threads
  --precision NAME       f32, f16 or bf16, for workloads
  --size NAME=N          an open size of the model; repeat it
  --onnxruntime          run the model in onnxruntime-web too, and compare the outputs
  --no-isolation         serve without the COOP and COEP headers
  --site FOLDER          a page that is already built
  --browser-flag=FLAG    passed to Chromium; repeat it

Exit status: 1 for a wrong result, 2 for bad usage or input, 3 for a device that is absent or was lost.`;
const OPTIONS = {
  model: { type: "string", multiple: true },
  selftest: { type: "boolean" },
  device: { type: "string" },
  seconds: { type: "string" },
  threads: { type: "string" },
  precision: { type: "string" },
  size: { type: "string", multiple: true },
  onnxruntime: { type: "boolean" },
  "no-isolation": { type: "boolean" },
  site: { type: "string" },
  "browser-flag": { type: "string", multiple: true },
  help: { type: "boolean", short: "h" },
};

class Failure extends Error {
  constructor(message, status = BAD_USAGE) {
    super(message);
    this.status = status;
  }
}

/** npm runs a script in the package's folder, and says where it was called. */
const fromCaller = (path) => resolve(process.env.INIT_CWD ?? ".", path);

function readArguments() {
  const { values, positionals: workloads } = parseArgs({ options: OPTIONS, allowPositionals: true });
  const { model, selftest, device, precision, size, onnxruntime, site } = values;
  if (model && selftest) throw new Failure("give --model or --selftest, not both");
  if ((model || selftest) && (workloads.length || precision)) {
    throw new Failure("a workload's name and --precision do not go with --model or --selftest");
  }
  if (!model && (size || onnxruntime)) throw new Failure("--size and --onnxruntime need --model");
  if (![undefined, "cpu", "webgpu", "gpu"].includes(device)) {
    throw new Failure(`"${device}" is not a device; use cpu, webgpu or gpu`);
  }
  for (const path of [...(model ?? []), ...(site ? [join(site, "index.html")] : [])]) {
    if (!existsSync(fromCaller(path)) || !statSync(fromCaller(path)).isFile())
      throw new Failure(`${path} is not a file`);
  }
  return { ...values, workloads };
}

/** Waits for the page to finish what it is doing, and gives what went wrong. */
async function settle(page) {
  await page.locator("#activity[data-state=idle]").waitFor({ state: "attached", timeout: 0 });
  const problems = await page
    .locator("#problems li")
    .evaluateAll((items) => items.map((item) => [item.querySelector("p").innerText, item.dataset.kind]));
  if (!problems.length) return undefined;
  const lost = problems.some(([, kind]) => kind === "device-unavailable");
  return new Failure(problems.map(([text]) => text).join("\nerror: "), lost ? NO_DEVICE : BAD_USAGE);
}

async function settleOrThrow(page) {
  const failure = await settle(page);
  if (failure) throw failure;
}

/** The form knows what is valid, so it is the judge of a flag's value too. */
async function enter(field, flag, value) {
  if (value === undefined) return;
  const complaint = await field.evaluate((input, text) => {
    input.value = text;
    if (input.validity.valid) return void input.dispatchEvent(new Event("change"));
    return input.options
      ? `Use ${[...input.options].map((option) => option.value).join(", ")}.`
      : input.validationMessage;
  }, value);
  if (complaint) throw new Failure(`${flag} cannot be "${value}". ${complaint}`);
}

async function tickOnly(boxes, wanted) {
  const offered = await boxes.evaluateAll((all) => all.map((box) => box.value));
  const unknown = wanted.find((value) => !offered.includes(value));
  if (unknown !== undefined) throw new Failure(`"${unknown}" is not one of ${offered.join(", ")}`);
  for (const [at, value] of offered.entries()) await boxes.nth(at).setChecked(wanted.includes(value));
}

async function requireDevice(page, device) {
  if (device !== "webgpu" && device !== "gpu") return;
  const { state, name } = await page.locator("#device-webgpu").evaluate((card) => ({ ...card.dataset }));
  if (state === "absent") throw new Failure(await page.locator("#device-webgpu .reason").innerText(), NO_DEVICE);
  if (state === "software" && device === "gpu") {
    throw new Failure(`the only WebGPU adapter, ${name}, is software; --device webgpu accepts it`, NO_DEVICE);
  }
}

async function fillModelForm(page, form, { model, size = [], onnxruntime = false }) {
  await page.locator("#model-files").setInputFiles(model.map(fromCaller));
  await settleOrThrow(page);
  await form.locator("[name=label]").fill(model.find((path) => /\.onnx$/i.test(path)) ?? model[0]);
  await form.locator("[name=onnxruntime]").setChecked(onnxruntime);
  const fields = form.locator("[data-size]");
  const names = await fields.evaluateAll((all) => all.map((field) => field.dataset.size));
  for (const text of size) {
    const [, name, value] = /^(.*)=([^=]*)$/s.exec(text) ?? [];
    if (!names.includes(name)) {
      throw new Failure(`--size is "${text}"; give NAME=N with one of the open sizes: ${names.join(", ") || "none"}`);
    }
    await enter(fields.nth(names.indexOf(name)), `--size ${name}`, value);
  }
}

async function drive(page, options) {
  const { model, selftest, device, workloads } = options;
  await settleOrThrow(page);
  await requireDevice(page, device);
  await enter(page.locator("#threads"), "--threads", options.threads);
  await settleOrThrow(page);
  await enter(page.locator(selftest ? "#selftest-seconds" : "#seconds"), "--seconds", options.seconds);
  const form = page.locator(model ? "#model" : selftest ? "#selftest" : "#workloads");
  if (model) await fillModelForm(page, form, options);
  if (workloads.length) await tickOnly(form.locator("[name=workload]"), workloads);
  await enter(page.locator("#precision"), "--precision", options.precision);
  if (device) await tickOnly(form.locator("[name=device]:enabled"), [device === "cpu" ? "cpu" : "webgpu"]);
  await form.locator("[type=submit]").click();
  const failure = await settle(page);

  const save = page.locator(selftest ? "#selftest-export" : "#export");
  if (await save.isDisabled()) throw failure ?? new Failure("the page ran nothing; is an input's --size missing?");
  const [download] = await Promise.all([page.waitForEvent("download"), save.click()]);
  const json = readFileSync(await download.path(), "utf8");
  process.stdout.write(json);
  if (failure) console.error(`error: ${failure.message}`);
  const wrong = JSON.parse(json).filter((report) => (selftest ? report.failed : report.check?.passed === false));
  for (const report of wrong) console.error(`error: ${report.model ?? "a kernel"} is wrong on ${report.device_name}`);
  return wrong.length ? WRONG_RESULT : (failure?.status ?? 0);
}

async function main() {
  const options = readArguments();
  if (options.help) return console.log(USAGE);
  // Not page/dist, which a server may be serving.
  const scratch = mkdtempSync(join(tmpdir(), "tensorweft-page-"));
  let server, browser;
  try {
    if (!options.site) await buildSite(scratch);
    server = await serveSite(options.site ? fromCaller(options.site) : scratch, { isolated: !options["no-isolation"] });
    browser = await launchChromium({ webgpu: options.device !== "cpu", args: options["browser-flag"] });
    const page = await browser.newPage();
    // A script that is missing or throws would leave the page busy for ever.
    const broken = new Promise((_, reject) => {
      page.on("pageerror", reject);
      page.on("response", (answer) => answer.status() >= 400 && reject(new Failure(`${answer.url()} is missing`)));
    });
    return await Promise.race([broken, page.goto(server.url).then(() => drive(page, options))]);
  } finally {
    await browser?.close();
    server?.close();
    rmSync(scratch, { recursive: true, force: true });
  }
}

process.exitCode = await main().catch((error) => {
  console.error(`error: ${error.message}`);
  return error instanceof Failure ? error.status : BAD_USAGE;
});
