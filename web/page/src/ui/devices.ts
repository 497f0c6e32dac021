// The cards that describe the devices, and each form's choice between them.

import type { DeviceInfo } from "tensorweft";

import type { Survey } from "../protocol.js";
import { badge, checkbox, element, facts, find, ticked, type Child } from "./dom.js";
import { counted } from "./format.js";

let present: DeviceInfo[] = [];

export function titleOf({ id, software }: Pick<DeviceInfo, "id" | "software">): string {
  return id === "cpu" ? "wasm" : software ? "software WebGPU" : "WebGPU";
}

export function chosenDevices(form: HTMLFormElement): DeviceInfo[] {
  const ids = ticked(form, "device");
  // The CPU first: it is quick to start, and is what a model's other runs are compared with.
  return present.filter(({ id }) => ids.includes(id)).reverse();
}

export function showDevices({ devices, noWebGpu }: Survey): void {
  const gpu = devices.find(({ id }) => id === "webgpu");
  const cpu = devices.find(({ id }) => id === "cpu");
  if (!present.length) offerDevices(gpu);
  present = devices;
  find("#devices").replaceChildren(gpu ? gpuCard(gpu) : absentCard(noWebGpu), ...(cpu ? [cpuCard(cpu)] : []));
}

function offerDevices(gpu: DeviceInfo | undefined): void {
  for (const group of document.querySelectorAll(".device-choice")) {
    // A model cannot be made smaller to suit the device, and may take a software adapter many minutes.
    const tooSlow = gpu?.software === true && group.closest("#model") !== null;
    const text = !gpu ? "WebGPU (absent)" : gpu.software ? "WebGPU (software)" : "WebGPU";
    group.append(checkbox("device", "cpu", "wasm", true), checkbox("device", "webgpu", text, !!gpu && !tooSlow, !gpu));
  }
}

function gpuCard(gpu: DeviceInfo): HTMLElement {
  const data = { id: "device-webgpu", "data-state": gpu.software ? "software" : "hardware", "data-name": gpu.name };
  const mark = gpu.software ? badge("Software, not a GPU", "warn") : badge("Hardware", "good");
  const note =
    gpu.software && "A program stands in for a GPU here. It proves results right; its times say nothing of a GPU's.";
  return card(data, "WebGPU", mark, ...description(gpu, note));
}

function absentCard(reason: string | undefined): HTMLElement {
  const advice = "It needs a recent browser with hardware acceleration on, and a page from https: or localhost.";
  return card(
    { id: "device-webgpu", "data-state": "absent" },
    "WebGPU",
    badge("Absent", "plain"),
    element("p", { class: "name reason" }, reason),
    element("p", { class: "hint" }, advice),
  );
}

function cpuCard(cpu: DeviceInfo): HTMLElement {
  const note = crossOriginIsolated
    ? `The browser reports ${counted(navigator.hardwareConcurrency, "logical core")}. The page is cross-origin isolated, so it may use threads.`
    : "Threads need a cross-origin-isolated page, and this one was served without the COOP and COEP headers.";
  return card({ id: "device-cpu" }, "WebAssembly", badge("CPU", "good"), ...description(cpu, note));
}

function card(attributes: Record<string, string>, title: string, mark: HTMLElement, ...body: Child[]): HTMLElement {
  const header = element("header", {}, element("h3", {}, title), mark);
  return element("article", { class: "card device", ...attributes }, header, ...body);
}

function description({ name, features, limits }: DeviceInfo, note: string | false): Child[] {
  const listed = Object.entries(limits).map(([key, value]): [string, string] => [key, value.toLocaleString("en")]);
  return [
    element("p", { class: "name" }, name),
    note && element("p", { class: "hint" }, note),
    element(
      "details",
      {},
      element("summary", {}, `${counted(features.length, "feature")} and ${counted(listed.length, "limit")}`),
      element("ul", { class: "tags", "aria-label": "Features" }, ...features.map((text) => element("li", {}, text))),
      facts(listed),
    ),
  ];
}
