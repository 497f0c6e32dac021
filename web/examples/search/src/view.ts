// All that touches the page. Text goes in through textContent only, so that it is never read as markup.

import type { ModelDevice, Progress } from "tensorweft";

import type { Match, Search } from "./messages.js";

function find<T extends Element>(selector: string, type: new () => T, root: ParentNode = document): T {
  const found = root.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

const query = find("#query", HTMLInputElement);
const sentences = find("#sentences", HTMLTextAreaElement);
const status = find("#status", HTMLElement);
const progress = find("#progress", HTMLProgressElement);
const results = find("#results", HTMLOListElement);
const matchTemplate = find("#match", HTMLTemplateElement);
const failure = find("#failure", HTMLElement);
const device = find("#device", HTMLElement);

export function listen({ onEdit, onRetry }: { onEdit: () => void; onRetry: () => void }): void {
  for (const field of [query, sentences]) field.addEventListener("input", onEdit);
  find("#retry", HTMLButtonElement).addEventListener("click", () => {
    onRetry();
    // The button is now hidden, and the keyboard would lose its place.
    query.focus();
  });
}

export function readSearch(): Search {
  const lines = sentences.value.split("\n").map((line) => line.trim());
  return { query: query.value.trim(), sentences: [...new Set(lines.filter(Boolean))] };
}

export function showStarting(): void {
  failure.hidden = true;
  progress.hidden = false;
  progress.removeAttribute("value");
  status.textContent = "Loading the model…";
}

export function showProgress({ loaded, total }: Progress): void {
  const megabytes = (bytes: number): number => Math.round(bytes / 1e6);
  if (total) progress.value = loaded / total;
  const amount = total ? `${megabytes(loaded)} of ${megabytes(total)}` : megabytes(loaded);
  // Keeps screen readers from announcing every megabyte.
  status.ariaBusy = String(loaded !== total);
  status.textContent = loaded === total ? "Compiling the model…" : `Loading the model: ${amount} MB`;
}

export function showDevice({ id, name, reason }: ModelDevice): void {
  progress.hidden = true;
  status.textContent = "Reading the sentences…";
  device.textContent = `Running on the ${id === "webgpu" ? "GPU" : "CPU"} (${name}), because ${reason}.`;
}

export function showSearching(): void {
  results.ariaBusy = "true";
}

export function showRanking(matches: Match[], milliseconds: number): void {
  results.ariaBusy = "false";
  results.replaceChildren(...matches.map(renderMatch));
  const count = `${matches.length} sentence${matches.length === 1 ? "" : "s"}`;
  status.textContent = matches.length
    ? `Ranked ${count} in ${Math.ceil(milliseconds)} ms.`
    : "Type a query and at least one sentence.";
}

function renderMatch({ sentence, score }: Match): DocumentFragment {
  const item = document.importNode(matchTemplate.content, true);
  find(".sentence", HTMLElement, item).textContent = sentence;
  find(".score", HTMLDataElement, item).textContent = score.toFixed(2).replace("-0.00", "0.00");
  find(".score", HTMLDataElement, item).value = String(score);
  find(".bar", HTMLElement, item).style.width = `${100 * Math.max(score, 0)}%`;
  return item;
}

export function showError(message: string): void {
  progress.hidden = true;
  status.ariaBusy = results.ariaBusy = "false";
  status.textContent = device.textContent = "";
  results.replaceChildren();
  failure.hidden = false;
  find("#cause", HTMLElement).textContent = message;
}
