// examples/chat and examples/video, used as a visitor would use them.

import assert from "node:assert/strict";
import { test } from "node:test";

import { jit } from "tensorweft";

import { servingExample } from "./examples.js";
import { noChromium, SHARED_PICTURES, WEB, withPage } from "./support.js";

const skip = noChromium;

test("the chat answers, stops, shows markup as text, and works offline", { skip }, async () =>
  withPage(await servingExample("chat", "/fixtures/gguf/llama-00001-of-00002.gguf"), async (page, server) => {
    const say = async (text) => {
      await page.getByLabel("Message").fill(text);
      await page.getByRole("button", { name: "Send" }).click();
      await page.locator(".assistant").last().getByText(/./).waitFor({ state: "attached" });
      await page.locator("#stop").evaluate((stop) => stop.click());
      await page.locator("#send:enabled").waitFor();
      assert.equal(await page.textContent("#failure"), "");
    };
    await page.goto(`${server.url}/app.html`);
    await say("<img src=x>");
    assert.deepEqual(await page.locator(".user").allTextContents(), ["<img src=x>"]);
    server.close();
    await page.reload();
    await say("Hello");
  }),
);

for (const device of ["cpu", "webgpu"]) {
  test(`the video is segmented on ${device}, also offline`, { skip }, async () => {
    const greenness = (trace) => trace.output("mask", trace.input("x", "f32", [1, 3, 2, 9]).slice(1, 1, 2));
    const file = await (await jit(greenness)).export();
    const { routes, folders } = await servingExample("video", "/green.onnx");
    routes["/green.onnx"] = (_, response) => response.end(file);
    folders["/test"] = `${WEB}test`;
    const gpu = device === "webgpu" ? { webgpu: true, args: SHARED_PICTURES } : {};
    await withPage({ routes, folders, ...gpu }, async (page, server) => {
      const opacities = async () => {
        // By then the service worker keeps what is fetched.
        await page.locator("#camera:enabled").waitFor();
        await page.evaluate(async () => {
          const { stripes } = await import("/test/in-page.js");
          navigator.mediaDevices.getUserMedia = async () => (await stripes().video()).srcObject;
        });
        await page.getByRole("button", { name: "Use the camera" }).click();
        const pixels = await page.evaluate(async () => {
          const { pixelsOf } = await import("/test/in-page.js");
          const shown = () => pixelsOf(document.querySelector("canvas"));
          for (let tries = 0; tries < 400 && !shown().some(Boolean); tries++)
            await new Promise((resolve) => setTimeout(resolve, 25));
          return shown();
        });
        return [1, 4, 7].map((column) => pixels[4 * column + 3] > 128);
      };
      await page.goto(`${server.url}/app.html?${device}`);
      assert.deepEqual(await opacities(), [false, true, false]);
      server.close();
      await page.reload();
      assert.deepEqual(await opacities(), [false, true, false]);
    });
  });
}
