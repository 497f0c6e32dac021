// Files that the visitor picks, drops or saves.

import { showProblem } from "./activity.js";
import { element } from "./dom.js";

const MAX_FILES = 1000;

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
    // They can be had only during the event.
    const entries = [...(event.dataTransfer?.items ?? [])].flatMap((item) => item.webkitGetAsEntry() ?? []);
    if (!entries.some(({ isDirectory }) => isDirectory)) return take(files);
    filesIn(entries).then(take, (error: unknown) => showProblem("The folder cannot be read", error));
  });
}

async function filesIn(entries: FileSystemEntry[], found: File[] = []): Promise<File[]> {
  for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
    if (found.length > MAX_FILES) throw new Error(`it has over ${MAX_FILES} files; drop the model's own`);
    if (entry.isFile) {
      found.push(await new Promise<File>((...settle) => (entry as FileSystemFileEntry).file(...settle)));
      continue;
    }
    const reader = (entry as FileSystemDirectoryEntry).createReader();
    const next = (): Promise<FileSystemEntry[]> => new Promise((...settle) => reader.readEntries(...settle));
    for (let some = await next(); some.length; some = await next()) await filesIn(some, found);
  }
  return found;
}

export function jsonFile(value: unknown): Blob {
  return new Blob([JSON.stringify(value, null, 2), "\n"], { type: "application/json" });
}

export function saveJson(name: string, value: unknown): void {
  const url = URL.createObjectURL(jsonFile(value));
  element("a", { href: url, download: name }).click();
  // Some browsers read it only once the visitor has agreed to the download.
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
