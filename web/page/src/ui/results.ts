// The reports that the page holds: charting, importing and exporting them.

import { readReports } from "../report-file.js";
import type { Report } from "../report.js";
import { announce, clearProblems, showProblem } from "./activity.js";
import { bySubject, chart } from "./chart.js";
import { isWrong } from "./describe.js";
import { find } from "./dom.js";
import { onPick, saveJson } from "./files.js";
import { counted } from "./format.js";
import { resultRow } from "./result-row.js";

const logarithmic = find<HTMLInputElement>("#logarithmic");
const save = find<HTMLButtonElement>("#export");
const clear = find<HTMLButtonElement>("#clear");

/** By their JSON, so that a file that is imported twice adds nothing. */
const reports = new Map<string, Report>();
/** Kept, so that a row stays open while results come in. */
const rows = new WeakMap<Report, HTMLElement>();

export function startResults(): void {
  onPick(find("#import"), find("#import-files"), (files) => void importFiles(files));
  save.addEventListener("click", () => saveJson("tensorweft-bench.json", [...reports.values()]));
  clear.addEventListener("click", () => remove([...reports.keys()]));
  logarithmic.addEventListener("change", draw);
}

/** Gives how many were new. */
export function addReports(added: Report[]): number {
  const before = reports.size;
  for (const report of added) reports.set(JSON.stringify(report), report);
  draw();
  return reports.size - before;
}

export function summaryOf(made: Report[]): string {
  const wrong = made.filter(isWrong).length;
  return `Finished: ${counted(made.length, "result")}${wrong ? `, ${wrong} of them wrong` : ""}.`;
}

export async function importFiles(files: File[]): Promise<void> {
  clearProblems();
  const read: Report[] = [];
  for (const file of files) {
    try {
      read.push(...(await readReports(file)));
    } catch (error) {
      const help = "Import what this page exports, or what weft bench --json prints.";
      showProblem(`Cannot import ${file.name}`, `${(error as Error).message}.\n${help}`);
    }
  }
  const added = addReports(read);
  announce(
    `Imported ${counted(added, "result")}${added < read.length ? `; ${read.length - added} already here` : ""}.`,
  );
}

function remove(keys: string[]): void {
  for (const key of keys) reports.delete(key);
  draw();
  announce(`Removed ${counted(keys.length, "result")}.`);
  // The button that had the focus is gone or disabled.
  find("#results-title").focus({ preventScroll: true });
}

function rowOf(report: Report): HTMLElement {
  const row = rows.get(report) ?? resultRow(report, () => remove([JSON.stringify(report)]));
  rows.set(report, row);
  return row;
}

function draw(): void {
  const focused = document.activeElement;
  find("#charts").replaceChildren(
    ...bySubject(reports.values()).map((group) => chart(group, rowOf, logarithmic.checked)),
  );
  find("#no-results").hidden = reports.size > 0;
  save.disabled = clear.disabled = !reports.size;
  // Moving a row takes the focus from it.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}
