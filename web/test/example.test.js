// examples/search, used as a visitor would use it, with the model served from the fixtures.

import assert from "node:assert/strict";
import { test } from "node:test";

import { servingExample } from "./examples.js";
import { createProject, run, withServer } from "./projects.js";
import { cases, FIXTURES, noChromium, notFullTier, serve, withPage } from "./support.js";

const MODEL = { "/minilm": `${FIXTURES}hub/Xenova/all-MiniLM-L6-v2/resolve/main` };
/** The texts of the fixture's cases, in order. */
const [GUITAR, RAIN, SNOW] = ["A man is playing a guitar on stage.", "Rain fell.", "It snowed all night."];

/** The cosine of two of those texts, from ONNX Runtime's hidden states. */
function expectedScore(...pair) {
  const sums = cases("minilm").cases.flatMap(({ inputs, outputs }) => {
    const { shape, data } = outputs.last_hidden_state;
    const [batch, tokens, width] = shape;
    const rows = Array.from({ length: batch }, () => Array(width).fill(0));
    data.forEach((value, at) => {
      const token = Math.floor(at / width);
      rows[Math.floor(token / tokens)][at % width] += value * inputs.attention_mask.data[token];
    });
    return rows;
  });
  const [a, b] = pair.map((text) => sums[[GUITAR, RAIN, SNOW].indexOf(text)]);
  return a.reduce((sum, value, at) => sum + value * b[at], 0) / Math.hypot(...a) / Math.hypot(...b);
}

async function open(page, url) {
  page.setDefaultTimeout(180_000);
  await page.goto(url);
  return results(page);
}

async function results(page) {
  await page.locator('#results[aria-busy="false"]').waitFor({ state: "attached" });
  assert.equal(await page.locator("#failure").isVisible(), false, await page.textContent("#cause"));
  return page.locator("#results li").evaluateAll((items) =>
    items.map((item) => ({
      sentence: item.querySelector(".sentence").textContent,
      score: Number(item.querySelector(".score").value),
    })),
  );
}

async function search(page, query, sentences) {
  await page.getByLabel("Query").fill(query);
  await page.getByLabel("Sentences, one on each line").fill(sentences.join("\n"));
  return results(page);
}

async function checkScores(page) {
  // Of unlike lengths and in one batch, so that the padding must be left out of the mean.
  const found = await search(page, RAIN, [GUITAR, SNOW]);
  assert.deepEqual(
    found.map(({ sentence }) => sentence),
    [SNOW, GUITAR],
  );
  for (const { sentence, score } of found) {
    const expected = expectedScore(RAIN, sentence);
    assert.ok(Math.abs(score - expected) < 1e-4, `"${sentence}" scores ${score}, not ${expected}`);
  }
}

test("the search example", { skip: noChromium }, async (t) => {
  const { routes, folders } = await servingExample("search", "/minilm");
  await withPage({ folders: { ...MODEL, ...folders }, routes }, async (page, server) => {
    await t.test("shows why the model did not load, and tries again by keyboard", async () => {
      routes["/minilm/onnx/model.onnx"] = (_, response) => response.writeHead(404).end();
      page.setDefaultTimeout(180_000);
      await page.goto(`${server.url}/app.html`);
      assert.match(await page.getByRole("alert").textContent(), /none of .*onnx\/model\.onnx/);
      delete routes["/minilm/onnx/model.onnx"];
      await page.getByLabel("Query").press("Tab");
      await page.keyboard.press("Enter");
      await page.locator("#results li").first().waitFor();
      assert.match((await results(page))[0].sentence, /risotto/);
    });

    await t.test("names the device and the reason for it", async () => {
      assert.match(await page.textContent("#device"), /CPU \(wasm.*WebGPU is not available/);
    });

    await t.test("scores as ONNX Runtime does", () => checkScores(page));

    await t.test("answers the last of many quick keystrokes", async () => {
      await page.getByLabel("Query").clear();
      await page.getByLabel("Query").pressSequentially(GUITAR);
      const [{ sentence, score }] = await results(page);
      assert.equal(sentence, GUITAR);
      assert.ok(Math.abs(score - 1) < 1e-4, `it scores ${score}`);
    });

    await t.test("ranks more sentences than fit in a batch, and none", async () => {
      const fillers = Array.from({ length: 40 }, (_, number) => `Invoice ${number} is due.`);
      const found = await search(page, "wintry weather", [
        ...fillers,
        "",
        "Sleet and frost are on their way to the hills.",
        " ",
      ]);
      assert.equal(found.length, 41);
      assert.match(found[0].sentence, /^Sleet/);
      assert.deepEqual(await search(page, RAIN, []), []);
    });

    await t.test("reads the start of a text that is too long", async () => {
      const found = await search(page, RAIN, ["rain ".repeat(600).trim()]);
      // 510 words and the two marks are just what the model takes.
      assert.equal((await search(page, RAIN, ["rain ".repeat(510)]))[0].score, found[0].score);
    });

    await t.test("shows markup as text, within a phone's width", async () => {
      await page.setViewportSize({ width: 320, height: 640 });
      const markup = `<img src=x onerror=alert(1)>${"w".repeat(200)}`;
      assert.equal((await search(page, markup, [markup]))[0].sentence, markup);
      assert.equal(await page.locator("img").count(), 0);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 320);
    });

    await t.test("works offline on the next visit", async () => {
      server.close();
      assert.match((await open(page, `${server.url}/app.html`))[0].sentence, /risotto/);
    });
  });
});

test("the search example, from the tarball under Vite", { skip: notFullTier || noChromium }, async (t) => {
  const app = await createProject(["examples/search"]);
  const models = await serve({ folders: MODEL, headers: { "access-control-allow-origin": "*" } });
  t.after(models.close);
  const env = { VITE_MODEL: `${models.url}/minilm` };
  const check = (url) =>
    withPage({}, async (page) => {
      await open(page, url);
      await checkScores(page);
    });
  const visit = (script) => withServer(app, ["npm", "run", script, "--", "--host", "127.0.0.1"], check, env);
  await t.test("dev", () => visit("dev"));
  await t.test("build", async () => {
    await run(app, ["npm", "run", "build"], env);
    await visit("preview");
  });
});
