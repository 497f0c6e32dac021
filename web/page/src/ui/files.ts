// Files that the visitor picks, drops or saves.

import { element } from "./dom.js";

export function onPick(button: HTMLElement, input: HTMLInputElement, take: (files: File[]) => void): void {
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    const files = [...(input.files ?? [])];
    // Or picking the same file again would be no change.
    input.value = "";
    if (files.length) take(files);
  });
}

/** Anywhere on the page, since a near miss would make the browser leave the page, and its results, for the file. */
export function onDrop(take: (files: File[]) => void): void {
  const { classList } = document.body;
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    classList.add("dragging");
  });
  addEventListener("dragleave", () => classList.remove("dragging"));
  addEventListener("drop", (event) => {
    classList.remove("dragging");
    const files = [...(event.dataTransfer?.files ?? [])];
    if (!files.length) return;
    event.preventDefault();
    take(files);
  });
}

export function saveJson(name: string, value: unknown): void {
  const url = URL.createObjectURL(new Blob([JSON.stringify(value, null, 2), "\n"], { type: "application/json" }));
  element("a", { href: url, download: name }).click();
  // Some browsers read it only once the visitor has agreed to the download.
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
