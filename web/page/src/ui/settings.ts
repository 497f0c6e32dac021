// The settings that the forms share.

import { element, find } from "./dom.js";

const MAX_THREADS = 64;

const threads = find<HTMLSelectElement>("#threads");
const seconds = find<HTMLInputElement>("#seconds");

/** `undefined` until the package has said what it would use. */
export function chosenThreads(): number | undefined {
  return Number(threads.value) || undefined;
}

/** `undefined`, with the field's own complaint shown, if it is not valid. */
export function chosenSeconds(): number | undefined {
  return seconds.reportValidity() ? Number(seconds.value) : undefined;
}

export function showThreads(inUse: number): void {
  const most = crossOriginIsolated ? Math.min(Math.max(navigator.hardwareConcurrency || 1, inUse), MAX_THREADS) : 1;
  threads.replaceChildren(...Array.from({ length: most }, (_, at) => element("option", {}, String(at + 1))));
  threads.value = String(inUse);
}

export function onThreadsChange(act: () => void): void {
  threads.addEventListener("change", act);
}
