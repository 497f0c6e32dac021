// The benchmark page, used as a visitor and as CI would use it.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, before, describe, test } from "node:test";

import { buildSite } from "../page/site.js";
import { cases, FIXTURES, ISOLATED, noChromium, notFullTier, WEB, withPage } from "./support.js";

const SCRATCH = mkdtempSync(join(tmpdir(), "page-test-"));
const SITE = join(SCRATCH, "site");
const WEFT = resolve(WEB, "..", process.env.WEFT ?? "target/debug/weft");
const [MARKUP] = Object.keys(cases("markup").cases[0].inputs);

/** A device whose every result is wrong, put in front of the real module at `real`. */
const faultyDiagnostics = (real) => `
  import { loadWorkload as load } from "${real}";
  export * from "${real}";
  export const checkCase = async (device, family, number) => (number ? undefined : "element 3 differs");
  export const loadWorkload = async (...given) => ({
    ...(await load(...given)),
    check: async () => ({ passed: false, error: NaN, tolerance: 1e-4 }),
  });`;

const script = (text) => (_, response) => response.writeHead(200, { "content-type": "text/javascript" }).end(text);
const file = (name, content) => ({ name, mimeType: "application/json", buffer: Buffer.from(content) });
const model = (name) => `${FIXTURES}${name}/model.onnx`;

function stored(keys = {}) {
  const where = { device: "cuda:0", device_name: "A card", software: false };
  const what = { model: "matmul", input_shapes: { a: [1, 64, 64], b: [64, 64] }, precision: "f32" };
  return { version: 1, ...where, ...what, median_ms: 2, gflops_per_s: 400, gb_per_s: null, ...keys };
}

/** The page is in a folder of the server, as on most static hosts. */
function withBenchmark(options, use) {
  return withPage({ folders: { "/site": SITE }, ...options }, async (page, server) => {
    await page.goto(`${server.url}/site/`);
    await idle(page);
    await page.locator("#seconds").fill("0.05");
    return use(page, server);
  });
}

function idle(page) {
  return page.locator("#activity[data-state=idle]").waitFor({ timeout: 180_000 });
}

async function press(page, name) {
  await page.getByRole("button", { name, exact: true }).click();
  await idle(page);
}

async function keepOnly(page, workloads) {
  for (const box of await page.locator("[name=workload]").all()) {
    await box.setChecked(workloads.includes(await box.inputValue()));
  }
}

async function openModel(page, files) {
  await page.locator("#model-files").setInputFiles(files);
  await idle(page);
}

async function importFiles(page, files) {
  await page.locator("#status").evaluate((status) => status.replaceChildren());
  await page.locator("#import-files").setInputFiles(files);
  await page.getByRole("status").getByText("Imported").waitFor();
}

async function exported(page) {
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Export JSON")]);
  return JSON.parse(readFileSync(await download.path(), "utf8"));
}

const textOf = (page, selector) => page.locator(selector).innerText();

function run(command, args) {
  return new Promise((settle) => {
    execFile(command, args, (error, stdout, stderr) => settle({ status: error ? error.code : 0, stdout, stderr }));
  });
}

const headless = (...args) => run(process.execPath, [`${WEB}page/headless.js`, "--seconds", "0.05", ...args]);

before(() => buildSite(SITE));
after(() => rmSync(SCRATCH, { recursive: true }));

describe("the benchmark page", { skip: noChromium }, () => {
  test("without WebGPU it says why, and measures every workload on wasm", () =>
    withBenchmark({}, async (page, { requests }) => {
      assert.match(await textOf(page, "#device-webgpu"), /Absent.*gave no adapter/s);
      assert.match(await textOf(page, "#device-cpu"), /1 thread.*cross-origin-isolated/s);
      await press(page, "Run workloads");
      const reports = await exported(page);
      assert.deepEqual(
        reports.map((report) => report.model),
        ["matmul", "conv", "attention", "copy", "nbody"],
      );
      for (const { device, check, runs, times_ms, median_ms } of reports) {
        assert.deepEqual([device, check.passed, runs], ["cpu", true, times_ms.length]);
        assert.ok(median_ms > 0 && times_ms.filter((ms) => ms <= median_ms).length >= runs / 2);
      }
      const [{ size, input_shapes, median_ms, gflops_per_s }] = reports;
      assert.deepEqual(input_shapes, { a: [1, size, size], b: [size, size] });
      assert.equal(gflops_per_s, (2 * size ** 3) / median_ms / 1e6);
      assert.ok(size > 64 && size <= 1024, `the size did not grow from the probe's, and is ${size}`);
      assert.equal(await page.locator(".chart").count(), 5);
      assert.deepEqual(
        requests.filter((path) => path.includes("onnxruntime")),
        [],
      );
    }));

  test("a software adapter gets small work, and its times are marked", (t) =>
    withBenchmark({ webgpu: true }, async (page) => {
      if (await page.locator("#device-webgpu[data-state=hardware]").count()) return t.skip("this machine has a GPU");
      await page.locator("#device-webgpu summary").click();
      assert.match(await textOf(page, "#device-webgpu"), /Software, not a GPU.*maxStorageBufferBindingSize/s);
      await keepOnly(page, ["matmul"]);
      await page.locator("#workloads").getByLabel("wasm").uncheck();
      await press(page, "Run workloads");
      const [{ device, software, size, check }] = await exported(page);
      assert.deepEqual([device, software, check.passed], ["webgpu", true, true]);
      assert.ok(size < 1024);
      assert.match(await textOf(page, ".row"), /WebGPU in software.*Software, not a GPU/s);
    }));

  test("by keyboard, a run is cancelled while its Worker never yields, and the page goes on working", () => {
    const real = readFileSync(`${SITE}/tensorweft/diagnostics.js`, "utf8");
    const spin = `export * from "./diagnostics.js?real"; export const checkCase = () => { for (;;); };`;
    const route = (request, response) => script(request.url.endsWith("?real") ? real : spin)(request, response);
    return withBenchmark({ routes: { "/site/tensorweft/diagnostics.js": route } }, async (page) => {
      const start = page.getByRole("button", { name: "Run self-test" });
      await start.focus();
      const scrolled = await page.evaluate(() => scrollY);
      await page.keyboard.press("Enter");
      await page.locator("#detail:not(:empty)").waitFor();
      assert.equal(await page.getByRole("status").innerText(), "Self-test on wasm");
      assert.ok(await page.getByRole("progressbar", { name: "Progress" }).isVisible());
      await page.keyboard.press("Enter");
      assert.equal(await page.getByRole("status").innerText(), "Self-test on wasm");
      while ((await textOf(page, ":focus")) !== "Cancel") await page.keyboard.press("Tab");
      await page.keyboard.press("Enter");
      assert.equal(await page.getByRole("status").innerText(), "Cancelled.");
      assert.equal(await textOf(page, ":focus"), "Run self-test");
      assert.equal(await page.evaluate(() => scrollY), scrolled);
      await keepOnly(page, ["copy"]);
      await press(page, "Run workloads");
      assert.equal(await page.getByRole("status").innerText(), "Finished: 1 result.");
    });
  });

  test("a dropped model runs with its external data, beside onnxruntime-web on as many threads", () =>
    withBenchmark({ headers: ISOLATED }, async (page) => {
      await openModel(page, model("external"));
      const weights = /another file, (.*); choose or drop both together/.exec(await textOf(page, "#problems"))[1];
      const files = [weights, "model.onnx"].map((name) => [name, [...readFileSync(`${FIXTURES}external/${name}`)]]);
      await page.evaluate((dropped) => {
        const dataTransfer = new DataTransfer();
        for (const [name, bytes] of dropped) dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
        document.querySelector(".drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
      }, files);
      await idle(page);
      assert.equal(await page.getByLabel("tokens").inputValue(), "128");
      await page.getByLabel("tokens").fill("7");
      await page.getByLabel("Compare with onnxruntime-web").check();
      await press(page, "Run model");
      const [peer, ours] = await exported(page);
      assert.deepEqual([peer.runtime, ours.runtime], ["onnxruntime-web", undefined]);
      assert.deepEqual([peer.input_shapes, ours.input_shapes], [{ x: [1, 7, 8] }, { x: [1, 7, 8] }]);
      assert.equal(peer.threads, Number(await page.getByLabel("wasm threads").inputValue()));
      assert.equal(ours.threads, peer.threads);
      assert.deepEqual([ours.check.passed, ours.check.against], [true, "onnxruntime-web on wasm"]);
    }));

  test("outputs that differ from onnxruntime-web's are a wrong result", () => {
    const sevens = `
      export const env = { wasm: {}, webgpu: {}, versions: {} };
      export class Tensor {}
      const y = { type: "float64", dims: [3], data: new Float64Array(3).fill(7) };
      const session = { outputNames: ["y"], run: async () => ({ y }) };
      export const InferenceSession = { create: async () => session };`;
    return withBenchmark({ routes: { "/site/onnxruntime/ort.wasm.min.js": script(sevens) } }, async (page) => {
      await openModel(page, model("doubles"));
      await page.getByLabel("Compare with onnxruntime-web").check();
      await press(page, "Run model");
      assert.equal(await page.getByRole("status").innerText(), "Finished: 2 results, 1 of them wrong.");
      assert.match(await page.locator(".row").last().innerText(), /Outputs differ/);
    });
  });

  test("names from models and reports appear as text, and a bad model says why", () =>
    withBenchmark({}, async (page) => {
      await page.setViewportSize({ width: 360, height: 740 });
      await openModel(page, model("unsupported"));
      assert.match(await textOf(page, "#problems"), /NoSuchOp/);
      await openModel(page, file(`${MARKUP}.onnx`, "<!doctype html><title>Not found</title>"));
      assert.ok((await textOf(page, "#problems")).includes(MARKUP));
      await openModel(page, model("markup"));
      assert.ok((await textOf(page, "#model-inputs")).includes(MARKUP));
      await press(page, "Run model");
      const names = { model: MARKUP, device: MARKUP, device_name: MARKUP + "W".repeat(300), runtime: MARKUP };
      await importFiles(
        page,
        file("names.json", JSON.stringify(stored({ ...names, input_shapes: { [MARKUP]: [1] } }))),
      );
      for (const summary of await page.locator("summary").all()) await summary.click();
      assert.equal(await page.locator(".chart").filter({ hasText: MARKUP }).count(), 2);
      assert.equal(await page.locator("main img, #activity img").count(), 0);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    }));

  test("the results that version 1 wrote are imported and exported whole", () =>
    withBenchmark({}, async (page) => {
      const path = `${WEB}../tests/stored/bench-1.json`;
      await importFiles(page, path);
      assert.deepEqual(await exported(page), JSON.parse(readFileSync(path, "utf8")));
    }));

  test("reports are imported in every form, charted together and exported whole; bad files are refused", () =>
    withBenchmark({}, async (page) => {
      const reports = [
        stored({ device_name: 'A "}{" card\\', a_later_key: [1] }),
        stored({ device: "cpu", gflops_per_s: 100, input_shapes: { a: [1, 32, 32], b: [32, 32] } }),
        stored({ device: "wgpu:0", gflops_per_s: 4, software: true }),
        stored({ gflops_per_s: 9000, check: { passed: false, error: "NaN", tolerance: 1e-4 } }),
        stored({ model: "models/vit/onnx/model.onnx", gflops_per_s: null }),
        stored({ model: "vit.onnx", gflops_per_s: null, median_ms: 1 }),
      ];
      const [first, second, third, ...rest] = reports.map((report) => JSON.stringify(report, null, 2));
      await importFiles(page, [
        file("appended.json", `\ufeff${first}\r\n${second}`),
        file("powershell.json", Buffer.from(`\ufeff${third}\r\n`, "utf16le")),
        file("array.json", `[${rest}]\n${first}`),
      ]);
      assert.deepEqual(await exported(page), reports);
      const [matmul, vit] = await page.locator(".chart").all();
      const lengths = (chart) =>
        chart.locator(".row").evaluateAll((rows) => rows.map((row) => +row.style.getPropertyValue("--length")));
      assert.deepEqual(
        [await lengths(matmul), await lengths(vit)],
        [
          [1, 0.25, 0.01, 0],
          [0.5, 1],
        ],
      );
      assert.match(await matmul.innerText(), /Sizes differ.*CUDA.*Native CPU.*not a GPU.*Wrong result/s);
      assert.doesNotMatch(await vit.innerText(), /differ/);

      for (const [content, cause] of [
        ["", /holds no report/],
        ["<html>", /not JSON/],
        [first.slice(0, -9), /cut off/],
        ["[".repeat(1e5), /nested deeper/],
        [" ".repeat(65 << 20), /over the limit of 64 MiB/],
        ['{"devices": []}', /report 1 has no "version"/],
        [JSON.stringify([stored({ median_ms: 3 }), stored({ version: 2 })]), /report 2 is of version 2/],
        [JSON.stringify(stored({ median_ms: "2" })), /"median_ms" of report 1 must be a positive number/],
      ]) {
        writeFileSync(join(SCRATCH, "bad.json"), content);
        await importFiles(page, join(SCRATCH, "bad.json"));
        assert.match(await page.getByRole("alert").innerText(), cause);
      }
      assert.equal(await page.locator(".row").count(), reports.length);
      await page.locator(".row summary").first().press("Enter");
      await press(page, "Remove this result");
      assert.deepEqual(await exported(page), reports.slice(1));
    }));

  test("a model that computes in f16 agrees with onnxruntime-web, and the ratio is in words", () =>
    withBenchmark({}, async (page) => {
      await openModel(page, model("rounded"));
      await page.getByLabel("batch").fill("0");
      await press(page, "Run model");
      assert.equal(await page.locator(".row").count(), 0);
      await page.getByLabel("batch").fill("8");
      await page.getByLabel("Compare with onnxruntime-web").check();
      await press(page, "Run model");
      const { check } = (await exported(page))[1];
      assert.deepEqual([check.passed, check.tolerance], [true, 0.03]);
      assert.match(await textOf(page, ".chart"), /The fastest.*(Takes [\d.]+× as long|As fast) as /s);
    }));

  test("a model is known by its content", { skip: !existsSync(WEFT) && "weft is not built" }, () =>
    withBenchmark({}, async (page) => {
      for (const name of ["layer", "doubles"]) {
        await openModel(page, model(name));
        await press(page, "Run model");
      }
      const native = await run(WEFT, ["bench", model("layer"), "--runs", "1", "--device", "cpu", "--json"]);
      await importFiles(page, file("native.json", native.stdout));
      const rows = await page
        .locator(".chart")
        .evaluateAll((all) => all.map((each) => each.querySelectorAll(".row").length));
      assert.deepEqual(rows, [2, 1]);
    }),
  );

  test("a language model starts with an empty KV cache, and shows its tokens a second", () =>
    withBenchmark({}, async (page) => {
      await openModel(page, model("decoder"));
      await press(page, "Run model");
      const [{ input_shapes }] = await exported(page);
      const caches = Object.entries(input_shapes).filter(([name]) => name.startsWith("past"));
      assert.deepEqual([...new Set(caches.map(([, shape]) => shape[2]))], [0]);
      assert.match(await textOf(page, ".row"), /\d tokens a second/);
    }));

  test("results outlast a reload, Clear can be undone, and an export of any length is imported", () =>
    withBenchmark({}, async (page) => {
      const reports = Array.from({ length: 1002 }, (_, number) => stored({ median_ms: 1 + number }));
      await importFiles(page, file("many.json", JSON.stringify(reports)));
      await press(page, "Clear");
      await press(page, "Undo");
      await page.evaluate(
        () =>
          new Promise(
            (resolve) =>
              (indexedDB.open("tensorweft-benchmark").onsuccess = ({ target }) => {
                target.result.transaction("reports").objectStore("reports").count().onsuccess = resolve;
              }),
          ),
      );
      await page.reload();
      await idle(page);
      assert.deepEqual(await exported(page), reports);
    }));

  test("Escape leaves the search for devices alone", () =>
    withBenchmark({ headers: ISOLATED }, async (page) => {
      await page.getByLabel("wasm threads").selectOption("1");
      await page.keyboard.press("Escape");
      await idle(page);
      assert.equal(await page.getByRole("status").innerText(), "Ready.");
      assert.match(await textOf(page, "#device-cpu"), /1 thread/);
    }));

  test("a dropped folder is opened, and a file that is not ONNX has no comparison", () =>
    withBenchmark({}, async (page) => {
      const session = await page.context().newCDPSession(page);
      const data = { items: [], files: [`${FIXTURES}external`], dragOperationsMask: 1 };
      for (const type of ["dragEnter", "dragOver", "drop"])
        await session.send("Input.dispatchDragEvent", { type, x: 50, y: 50, data });
      await page.getByLabel("tokens").waitFor();
      await idle(page);
      await page.getByLabel("Compare with onnxruntime-web").check();
      // A frozen graph of one ReLU, in protobuf.
      const field = (number, content) => String.fromCharCode((number << 3) | 2, content.length) + content;
      const attribute = (name, value) => field(5, field(1, name) + field(2, value));
      const twoFloats = attribute("dtype", "\x30\x01") + attribute("shape", field(7, field(2, "\x08\x02")));
      const nodes = [
        field(1, "x") + field(2, "Placeholder") + twoFloats,
        field(1, "y") + field(2, "Relu") + field(3, "x"),
      ];
      await openModel(page, file("relu.pb", nodes.map((node) => field(1, node)).join("")));
      await press(page, "Run model");
      assert.equal(await page.getByRole("status").innerText(), "Finished: 1 result.");
      assert.match(await textOf(page, "#only-onnx"), /reads only ONNX/);
    }));

  test("it and weft bench read each other's reports", { skip: !existsSync(WEFT) && "weft is not built" }, () =>
    withBenchmark({}, async (page) => {
      const bench = ["bench", "matmul", "--size", "32", "--runs", "1", "--device", "cpu", "--json"];
      await importFiles(page, file("native.json", (await run(WEFT, bench)).stdout));
      await keepOnly(page, ["matmul"]);
      await press(page, "Run workloads");
      assert.equal(await page.locator(".chart").count(), 1);
      const [native, inBrowser] = await exported(page);
      assert.deepEqual(
        Object.keys(native).filter((key) => !(key in inBrowser)),
        [],
      );
      const baseline = join(SCRATCH, "baseline.json");
      writeFileSync(baseline, JSON.stringify([native, inBrowser]));
      const { status, stdout, stderr } = await run(WEFT, [...bench, "--baseline", baseline, "--threshold", "1e9"]);
      assert.equal(status, 0, stderr);
      assert.ok(Math.abs(JSON.parse(stdout).baseline.median_ms / native.median_ms - 1) < 1e-9);
    }),
  );
});

describe("the headless page", { skip: noChromium }, () => {
  test("prints reports", async () => {
    const { status, stdout, stderr } = await headless(
      "copy",
      "--device",
      "cpu",
      "--precision",
      "f16",
      "--threads",
      "1",
    );
    assert.equal(status, 0, stderr);
    const found = JSON.parse(stdout).map((report) => [
      report.model,
      report.precision,
      report.threads,
      report.gb_per_s > 0,
    ]);
    assert.deepEqual(found, [["copy", "f16", 1, true]]);
  });

  test("runs and trains the built-in ResNet-50", async () => {
    const { status, stdout, stderr } = await headless("resnet50", "resnet50-train", "--device", "cpu", "--site", SITE);
    assert.equal(status, 0, stderr);
    const found = JSON.parse(stdout).map(({ model, train, input_shapes, images_per_second, median_ms }) => [
      model,
      train,
      input_shapes.input[0],
      Math.round((images_per_second * median_ms) / 1000),
    ]);
    assert.deepEqual(found, [
      ["resnet50", undefined, 1, 1],
      ["resnet50", true, 4, 4],
    ]);
  });

  test("exits with 1 for a wrong result or a failed case", async () => {
    const faulty = join(SCRATCH, "faulty");
    await buildSite(faulty);
    writeFileSync(`${faulty}/tensorweft/real.js`, readFileSync(`${SITE}/tensorweft/diagnostics.js`));
    writeFileSync(`${faulty}/tensorweft/diagnostics.js`, faultyDiagnostics("./real.js"));
    const workload = await headless("copy", "--device", "cpu", "--site", faulty);
    assert.equal(workload.status, 1, workload.stderr);
    assert.deepEqual(JSON.parse(workload.stdout)[0].check, { passed: false, error: "NaN", tolerance: 1e-4 });
    const selftest = await headless("--selftest", "--device", "cpu", "--site", faulty);
    assert.equal(selftest.status, 1, selftest.stderr);
    assert.deepEqual(JSON.parse(selftest.stdout)[0].families[0].failures, ["case 0: element 3 differs"]);
  });

  test("exits with 2 for bad usage, and 3 for an absent device", async () => {
    for (const [args, expected, cause] of [
      [["--fast"], 2, /--fast/],
      [["--model", "absent.onnx"], 2, /absent\.onnx is not a file/],
      [["sort", "--device", "cpu"], 2, /"sort" is not one of matmul/],
      [["--device", "gpu", "--browser-flag=--disable-gpu"], 3, /is software|not available/],
    ]) {
      const { status, stdout, stderr } = await headless(...args, "--site", SITE);
      assert.deepEqual([status, stdout], [expected, ""], stderr);
      assert.match(stderr, cause);
    }
  });

  test("passes the self-test on every device", { skip: notFullTier }, async () => {
    const { status, stdout, stderr } = await headless("--selftest", "--seconds", "5");
    assert.equal(status, 0, stderr);
    const reports = JSON.parse(stdout);
    assert.deepEqual(
      reports.map(({ device }) => device),
      ["cpu", "webgpu"],
    );
    assert.ok(reports.every(({ passed, failed }) => passed > 0 && failed === 0));
  });

  for (const [name, device] of [
    ["minilm", "cpu"],
    ["layer", "webgpu"],
  ]) {
    test(`agrees with onnxruntime-web on ${name}, on ${device}`, { skip: notFullTier }, async () => {
      const { status, stdout, stderr } = await headless("--model", model(name), "--onnxruntime", "--device", device);
      assert.equal(status, 0, stderr);
      assert.deepEqual(
        JSON.parse(stdout).map(({ check }) => check?.passed),
        [undefined, true],
      );
    });
  }
});

test("npm run page serves the page, isolated unless it is told not to be", async () => {
  for (const [flags, policy] of [
    [[], "require-corp"],
    [["--no-isolation"], null],
  ]) {
    const server = spawn(process.execPath, [`${WEB}page/serve.js`, "--port", "0", ...flags], {
      stdio: ["ignore", "pipe", "inherit"],
    });
    const ended = once(server, "exit");
    try {
      const [line] = await Promise.race([once(server.stdout, "data"), ended]);
      const response = await fetch(/http:\/\/127\.0\.0\.1:\d+\//.exec(line)[0]);
      assert.match(await response.text(), /<title>Tensorweft benchmark/);
      assert.equal(response.headers.get("cross-origin-embedder-policy"), policy);
    } finally {
      server.kill();
      await ended;
    }
  }
});
