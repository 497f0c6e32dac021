// What the tests share: a server for the package and the fixtures, and browsers to open it in.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";

import sirv from "sirv";

import { findChromium, launchChromium } from "../scripts/chromium.js";

export const WEB = fileURLToPath(new URL("..", import.meta.url));
/** Made by tests/python/make_web_fixtures.py. */
export const FIXTURES = fileURLToPath(new URL("../../.cache/web/", import.meta.url));
assert.ok(existsSync(`${FIXTURES}layer`), "the fixtures are missing: run scripts/test, which makes them");

/** Gives the `reason` for a skip, but fails if scripts/setup.sh has recorded all of `names` as installed. */
export function absent(reason, ...names) {
  const isInstalled = names.every((name) => existsSync(new URL(`../../.cache/installed/${name}`, import.meta.url)));
  assert.ok(!isInstalled, `${reason}, but set-up installed ${names.join(" and ")}: see .cache/installed`);
  return reason;
}

/** For a test's `skip` option. */
export const noChromium =
  !findChromium() && absent("there is no Chromium; install it, or name it in WEFT_CHROMIUM", "chromium");
export const notFullTier = process.env.WEFT_TEST_TIER !== "full" && "it is in the full tier";

export function cases(name) {
  return JSON.parse(readFileSync(`${FIXTURES}${name}/cases.json`, "utf8"));
}

/** Holds `found`, an array of `{ shape, data }` for each output, to case `number` of a fixture. */
export function assertOutputs(name, number, found) {
  const { rtol, atol, cases: all } = cases(name);
  const expected = Object.entries(all[number].outputs);
  assert.equal(found.length, expected.length);
  expected.forEach(([output, { shape, data }], position) => {
    assert.deepEqual([...found[position].shape], shape);
    assert.equal(found[position].data.length, data.length);
    const wrong = data.findIndex(
      (value, at) => !(Math.abs(found[position].data[at] - value) <= atol + rtol * Math.abs(value)),
    );
    assert.equal(wrong, -1, `${name}: ${output}[${wrong}] is ${found[position].data[wrong]}, not ${data[wrong]}`);
  });
}

/**
 * Serves an empty page at /, the package at /dist and the fixtures at /fixtures, on the loopback address.
 * `folders` adds more by prefix, `routes` handlers by path, and `headers` go with every answer.
 */
export async function serve({ folders = {}, routes = {}, headers = {} } = {}) {
  const mounts = Object.entries({ "/dist": `${WEB}dist`, "/fixtures": FIXTURES, ...folders });
  const [requests, queries] = [[], []];
  const server = createServer((request, response) => {
    const { pathname, search } = new URL(request.url, "http://localhost");
    requests.push(pathname);
    queries.push(search);
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
    if (Object.hasOwn(routes, pathname)) return routes[pathname](request, response);
    const [prefix, folder] = mounts.find(([mount]) => pathname.startsWith(`${mount}/`)) ?? [];
    if (folder) {
      request.url = request.url.slice(prefix.length);
      return sirv(folder, { dev: true })(request, response);
    }
    response.writeHead(pathname === "/" ? 200 : 404, { "content-type": "text/html" });
    response.end('<!doctype html><link rel="icon" href="data:,"><title>test</title>');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => server.close().closeAllConnections();
  return { url: `http://127.0.0.1:${server.address().port}`, requests, queries, close };
}

// The software adapter shares pictures with the page only if Chromium draws with the same software.
export const SHARED_PICTURES = [
  "--use-webgpu-adapter=swiftshader",
  "--use-angle=swiftshader",
  "--enable-features=Vulkan",
  "--use-vulkan=swiftshader",
];

export const ISOLATED = { "cross-origin-opener-policy": "same-origin", "cross-origin-embedder-policy": "require-corp" };

/** Calls `use` with a page at the server's root, in a browser of its own. An uncaught error there fails the test. */
export async function withPage({ webgpu = false, args = [], ...serving }, use) {
  const server = await serve(serving);
  const browser = await launchChromium({ webgpu, args });
  try {
    const page = await browser.newPage();
    const uncaught = [];
    page.on("pageerror", (error) => uncaught.push(error.message));
    await page.goto(server.url);
    const result = await use(page, server);
    assert.deepEqual(uncaught, []);
    return result;
  } finally {
    await browser.close();
    server.close();
  }
}
