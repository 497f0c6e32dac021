// Paints a mask over each frame of a video. On WebGPU no pixel comes back to the CPU.

import { draw, imageTensor, load, scope, type ImageOptions, type Model } from "tensorweft";

import { keepForOffline } from "./offline.js";

const MODEL = import.meta.env.VITE_MODEL || "/model.tflite";
/** For a model whose picture has no fixed size. */
const USUAL_SIDE = 256;

const find = <T extends HTMLElement>(selector: string): T => document.querySelector<T>(selector)!;
const video = find<HTMLVideoElement>("video");
const [camera, file] = [find<HTMLButtonElement>("#camera"), find<HTMLInputElement>("#file")];

function fail(error: unknown): void {
  find("#failure").textContent = error instanceof Error ? error.message : String(error);
}

function recipeFor({ inputs, device }: Model): ImageOptions {
  const sizes = (inputs[0]?.shape ?? []).map((size) => (typeof size === "number" ? size : USUAL_SIDE));
  const layout = sizes[3] === 3 ? "nhwc" : "nchw";
  const [height = USUAL_SIDE, width = USUAL_SIDE] = sizes.slice(layout === "nhwc" ? 1 : 2);
  return { width, height, layout, device: device.id };
}

async function paintFrames(model: Model): Promise<never> {
  const [input, output, recipe] = [model.inputs[0]!.name, model.outputs[0]!.name, recipeFor(model)];
  for (;;) {
    // Frames that pass while one is being worked on are skipped.
    await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
    const outputs = await scope(() => model.run({ [input]: imageTensor(video, recipe) }));
    await draw(outputs[output]!, find<HTMLCanvasElement>("canvas"), { color: [0, 1, 0.5] }).finally(
      outputs[Symbol.dispose],
    );
  }
}

async function play(source: MediaStream | File): Promise<void> {
  if (video.srcObject instanceof MediaStream) video.srcObject.getTracks().forEach((track) => track.stop());
  URL.revokeObjectURL(video.src);
  video.srcObject = source instanceof File ? null : source;
  if (source instanceof File) video.src = URL.createObjectURL(source);
  fail("");
  await video.play();
}

async function start(): Promise<void> {
  await keepForOffline();
  const isAskedForWebGpu = new URLSearchParams(location.search).has("webgpu");
  const model = await load(MODEL, { cache: true, device: isAskedForWebGpu ? "webgpu" : "auto" });
  find("#status").textContent = `Running on ${model.device.name}, because ${model.device.reason}.`;
  camera.onclick = () => navigator.mediaDevices.getUserMedia({ video: true }).then(play).catch(fail);
  file.onchange = () => file.files?.[0] && play(file.files[0]).catch(fail);
  camera.disabled = file.disabled = false;
  await paintFrames(model);
}

start().catch(fail);
