// Pictures in and out, and the page's own WebGPU device.

import assert from "node:assert/strict";
import { test } from "node:test";

import { noChromium, SHARED_PICTURES, WEB, withPage } from "./support.js";

const skip = noChromium;
const options = { webgpu: true, args: SHARED_PICTURES, folders: { "/test": `${WEB}test` } };

function assertNear(found, expected, tolerance) {
  assert.equal(found.length, expected.length);
  const wrong = expected.findIndex((value, at) => !(Math.abs(found[at] - value) <= tolerance));
  assert.equal(wrong, -1, `element ${wrong} is ${found[wrong]}, not ${expected[wrong]}`);
}

test(
  "a frame goes from a video through a model to a canvas on the page's device, and is never read back",
  { skip },
  () =>
    withPage(options, async (page) => {
      const { reads, devices, shown } = await page.evaluate(async () => {
        const weft = await import("/dist/index.js");
        const { stripes, pixelsOf } = await import("/test/in-page.js");
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const [counts, { requestDevice }] = [{ reads: 0, devices: 0 }, GPUAdapter.prototype];
        GPUAdapter.prototype.requestDevice = function (wanted) {
          counts.devices++;
          return requestDevice.call(this, wanted);
        };
        await weft.useGpuDevice(device);
        const greenness = (trace) =>
          trace.output("mask", trace.input("x", "f32", [1, 3, 4, 12]).slice(1, 1, 2).mul(0.5));
        const model = await weft.jit(greenness, { device: "webgpu" });
        const video = await stripes().video();
        const canvas = document.createElement("canvas");
        const [{ mapAsync }, { getImageData }] = [GPUBuffer.prototype, OffscreenCanvasRenderingContext2D.prototype];
        GPUBuffer.prototype.mapAsync = OffscreenCanvasRenderingContext2D.prototype.getImageData = () => counts.reads++;
        const x = weft.imageTensor(video, { width: 12, height: 4, device: model.device.id });
        await weft.draw((await model.run({ x })).mask, canvas, { color: [1, 0, 1] });
        GPUBuffer.prototype.mapAsync = mapAsync;
        OffscreenCanvasRenderingContext2D.prototype.getImageData = getImageData;
        return { ...counts, shown: pixelsOf(canvas) };
      });
      assert.deepEqual([reads, devices], [0, 0]);
      const line = [0, 1, 0].flatMap((isGreen) => Array(4).fill(isGreen ? [128, 0, 128, 128] : [0, 0, 0, 0])).flat();
      const premultiplied = shown.map((value, at) => (at % 4 === 3 ? value : (value * shown[at | 3]) / 255));
      // A video blurs its colours across the stripes' edges.
      const inner = (pixels) => pixels.filter((_, at) => [1, 2].includes((at >> 2) % 4));
      assertNear(inner(premultiplied), inner(Array(4).fill(line).flat()), 2);
    }),
);

test("each kind of picture gives the same tensor on both devices", { skip }, () =>
  withPage(options, async (page) => {
    const { stretched, cropped, boxed, errors } = await page.evaluate(async () => {
      const weft = await import("/dist/index.js");
      const { stripes, rejection } = await import("/test/in-page.js");
      const { canvas, data, video } = stripes();
      const refusal = (...given) => rejection((async () => weft.imageTensor(...given))());
      const early = await refusal(canvas, { device: "webgpu" });
      const device = await weft.gpuDevice();
      const usage = GPUTextureUsage.TEXTURE_BINDING | GPUTextureUsage.COPY_DST;
      const texture = device.createTexture({ size: [48, 16], format: "rgba8unorm", usage });
      device.queue.writeTexture({ texture }, data.data, { bytesPerRow: 4 * 48 }, [48, 16]);
      const frame = new VideoFrame(canvas, { timestamp: 0 });
      const pictures = [canvas, data, await createImageBitmap(canvas), frame, await video()];
      const read = async (picture, settings) => [...(await weft.imageTensor(picture, settings).data())];
      const onBoth = (picture, settings) => ["cpu", "webgpu"].map((device) => read(picture, { ...settings, device }));
      const three = { width: 3, height: 1 };
      return {
        stretched: await Promise.all([read(texture, three), ...pictures.flatMap((each) => onBoth(each, three))]),
        cropped: await Promise.all(onBoth(canvas, { width: 2, height: 2, fit: "crop", layout: "nhwc" })),
        boxed: await Promise.all(
          onBoth(canvas, { width: 3, height: 3, fit: "letterbox", fill: 0.5, mean: 0.5, std: 0.25 }),
        ),
        errors: [early, await refusal(texture, { device: "cpu" })].map(({ message }) => message),
      };
    });
    // A canvas's filter reaches a little into the next stripe.
    for (const found of stretched) assertNear(found, [1, 0, 0, 0, 1, 0, 0, 0, 1], 0.26);
    for (const found of cropped) assertNear(found, Array(4).fill([0, 1, 0]).flat(), 0.2);
    const channel = (own) => [0, 0, 0, ...[0, 1, 2].map((stripe) => (stripe === own ? 2 : -2)), 0, 0, 0];
    assertNear(boxed[0], [0, 1, 2].flatMap(channel), 1.04);
    assertNear(boxed[1], [0, 1, 2].flatMap(channel), 1e-5);
    assert.match(errors.join(), /WebGPU has not been opened.*cannot be read on the CPU/s);
  }),
);

test("buffers go in and out, and the page's own faults do not end the device", { skip }, () =>
  withPage(options, async (page) => {
    const { doubled, errors } = await page.evaluate(async () => {
      const weft = await import("/dist/index.js");
      const { rejection } = await import("/test/in-page.js");
      const device = await weft.gpuDevice();
      const { COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
      device.createBuffer({ size: 4, usage: 0 });
      const given = device.createBuffer({ size: 16, usage: COPY_SRC | COPY_DST });
      device.queue.writeBuffer(given, 0, new Int32Array([1, 2, 3, 4]));
      const x = await weft.fromGpuBuffer(given, [2, 2], "i32");
      const again = await weft.fromGpuBuffer(await weft.toGpuBuffer(x.add(x)), [4], "i32");
      const target = await weft.toGpuBuffer(again, device.createBuffer({ size: 16, usage: MAP_READ | COPY_DST }));
      await target.mapAsync(GPUMapMode.READ);
      const other = await (await navigator.gpu.requestAdapter()).requestDevice();
      const refused = [
        () => weft.fromGpuBuffer(given, [5]),
        () => weft.fromGpuBuffer(target, [4]),
        () => weft.fromGpuBuffer(other.createBuffer({ size: 16, usage: COPY_SRC }), [4]),
        () => weft.toGpuBuffer(weft.tensor([1])),
      ];
      const errors = await Promise.all(refused.map(async (call) => (await rejection(call())).message));
      return { doubled: [...new Int32Array(target.getMappedRange()), await x.sum().item()].map(Number), errors };
    });
    assert.deepEqual(doubled, [2, 4, 6, 8, 10]);
    [/has 16 bytes/, /COPY_SRC/, /WebGPU refused/, /on the CPU/].forEach((cause, at) =>
      assert.match(errors[at], cause),
    );
  }),
);

test("tensors are drawn on the CPU as grey, colours and masks", { skip }, () =>
  withPage({ folders: options.folders }, async (page) => {
    const { drawn, error } = await page.evaluate(async () => {
      const [{ draw, tensor }, { rejection }] = [await import("/dist/index.js"), await import("/test/in-page.js")];
      const canvas = new OffscreenCanvas(9, 9);
      const shown = async (...[image, settings]) => {
        await draw(image, canvas, settings);
        return [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data];
      };
      const drawn = [
        await shown(tensor([[0.2, 7]])),
        await shown(tensor([1, 2, 3, 4, 5, 6], [1, 3, 1, 2], "u8")),
        await shown(tensor([1, 2, 3, 4, 5, 6], [1, 2, 3], "u8")),
        await shown(tensor([[1, 0]]), { color: [0, 1, 0] }),
      ];
      return { drawn, error: await rejection(draw(tensor([1, 2]), canvas)) };
    });
    assert.deepEqual(drawn, [
      [51, 51, 51, 255, 255, 255, 255, 255],
      [1, 3, 5, 255, 2, 4, 6, 255],
      [1, 2, 3, 255, 4, 5, 6, 255],
      [0, 255, 0, 255, 0, 0, 0, 0],
    ]);
    assert.match(error.message, /shape \[2\] is not a picture/);
  }),
);
