// Times the loop from a canvas through a segmentation model to a drawn mask, on wasm in Chromium, beside LiteRT.js.
//   node frames.js NODE_MODULES FILE      The folder has @litertjs/core. The TFLite file takes RGB and gives one mask.

import { basename, dirname, resolve } from "node:path";

import { withPage } from "../test/support.js";

const [modules, file] = process.argv.slice(2).map((path) => resolve(path));
const [WARM_UP_FRAMES, FRAMES] = [20, 100];

async function measure([url, frames]) {
  const imports = { "@litertjs/wasm-utils": "/peer/wasm-utils/dist/index.js" };
  document.head.append(
    Object.assign(document.createElement("script"), { type: "importmap", text: JSON.stringify({ imports }) }),
  );
  const [weft, lite] = [await import("/dist/index.js"), await import("/peer/core/dist/index.js")];
  await lite.loadLiteRt("/peer/core/wasm/");
  const [ours, theirs] = [
    await weft.load(url, { device: "cpu" }),
    await lite.loadAndCompile(url, { accelerator: "wasm" }),
  ];
  const [{ name, shape }] = ours.inputs;
  const [, height, width] = shape;
  const contextOf = (...size) => new OffscreenCanvas(...size).getContext("2d", { willReadFrequently: true });
  const [frame, scaled, ourMask, theirMask] = [[640, 480], ...Array(3).fill([width, height])].map((size) =>
    contextOf(...size),
  );

  const runOurs = async () => {
    const outputs = await weft.scope(() =>
      ours.run({ [name]: weft.imageTensor(frame.canvas, { width, height, layout: "nhwc" }) }),
    );
    await weft.draw(Object.values(outputs)[0], ourMask.canvas, { color: [0, 1, 0] }).finally(outputs[Symbol.dispose]);
  };
  // What a careful user of LiteRT.js would write, with buffers that last.
  const [floats, image] = [new Float32Array(3 * width * height), new ImageData(width, height)];
  image.data.forEach((_, at) => (image.data[at] = at % 4 === 1 ? 255 : 0));
  // As imageTensor scales.
  scaled.imageSmoothingQuality = "high";
  const runTheirs = async () => {
    scaled.drawImage(frame.canvas, 0, 0, width, height);
    const { data } = scaled.getImageData(0, 0, width, height);
    for (let from = 0, to = 0; from < data.length; from += 4, to += 3) {
      for (let channel = 0; channel < 3; channel++) floats[to + channel] = data[from + channel] / 255;
    }
    const input = new lite.Tensor(floats, [1, height, width, 3]);
    const [output] = await theirs.run([input]);
    const mask = output.toTypedArray();
    for (let at = 0; at < mask.length; at++) image.data[4 * at + 3] = 255 * mask[at];
    theirMask.putImageData(image, 0, 0);
    for (const each of [input, output]) each.delete();
  };

  const rounds = [];
  for (let round = 0; round < frames; round++) {
    for (const [colour, ...box] of [
      ["#468", 0, 0, 640, 480],
      ["#222", 150, 300, 340, 180],
      ["#d9a", 240 + round, 100, 150, 200],
    ]) {
      frame.fillStyle = colour;
      frame.fillRect(...box);
    }
    const times = [];
    for (const run of [runOurs, runTheirs]) {
      const start = performance.now();
      await run();
      times.push(performance.now() - start);
    }
    rounds.push(times);
  }
  const [found, expected] = [ourMask, theirMask].map((mask) =>
    mask.getImageData(0, 0, width, height).data.filter((_, at) => at % 4 === 3),
  );
  return {
    rounds,
    difference: found.reduce((sum, value, at) => sum + Math.abs(value - expected[at]), 0) / found.length,
  };
}

const folders = { "/peer": `${modules}/@litertjs`, "/models": dirname(file) };
const work = [`/models/${basename(file)}`, WARM_UP_FRAMES + FRAMES];
const { rounds, difference } = await withPage({ folders }, (page) => page.evaluate(measure, work));
if (!(difference < 2)) throw new Error(`the masks differ by ${difference} of 255 on average`);
const median = (of) =>
  rounds
    .slice(WARM_UP_FRAMES)
    .map(of)
    .sort((a, b) => a - b)[FRAMES >> 1];
const [ours, theirs] = [0, 1].map((side) => median((round) => round[side]).toFixed(1));
console.log(`${ours} ms a frame against ${theirs}: ${median(([ours, peer]) => peer / ours).toFixed(2)}×`);
