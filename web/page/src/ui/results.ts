// The reports that the page holds: charting, importing and exporting them.

import { MAX_MEGABYTES, MAX_REPORTS, readReports } from "../report-file.js";
import type { Report } from "../report.js";
import { announce, clearProblems, showProblem } from "./activity.js";
import { bySubject, chart } from "./chart.js";
import { isWrong } from "./describe.js";
import { find } from "./dom.js";
import { jsonFile, onPick, saveJson } from "./files.js";
import { counted } from "./format.js";
import { keep, keptReports } from "./kept-results.js";
import { resultRow } from "./result-row.js";

const logarithmic = find<HTMLInputElement>("#logarithmic");
const save = find<HTMLButtonElement>("#export");
const clear = find<HTMLButtonElement>("#clear");
const undo = find<HTMLButtonElement>("#undo");

/** By their JSON, so that a file that is imported twice adds nothing. */
const reports = new Map<string, Report>();
/** Kept, so that a row stays open while results come in. */
const rows = new WeakMap<Report, HTMLElement>();
/** What was removed last. */
let removed: Report[] = [];

export function startResults(): void {
  onPick(find("#import"), find("#import-files"), (files) => void importFiles(files));
  save.addEventListener("click", () => saveJson("tensorweft-bench.json", [...reports.values()]));
  clear.addEventListener("click", () => remove([...reports.keys()]));
  undo.addEventListener("click", () => {
    announce(`Put back ${counted(addReports(removed), "result")}.`);
    undo.hidden = true;
    find("#results-title").focus({ preventScroll: true });
  });
  logarithmic.addEventListener("change", draw);
  keptReports().then(
    (kept) => show(kept.map((report) => [JSON.stringify(report), report])),
    (error: unknown) => showProblem("Earlier results cannot be read", error),
  );
}

function show(added: [string, Report][]): void {
  for (const [key, report] of added) reports.set(key, report);
  draw();
}

function store(added: [string, Report][], gone: string[]): void {
  keep(added, gone).catch((error: unknown) => showProblem("The results will not outlast a reload; export them", error));
}

/** Gives how many were new. Past what an import takes, it throws and adds none. */
export function addReports(given: Report[]): number {
  const added = [...new Map(given.map((report) => [JSON.stringify(report), report]))].filter(
    ([key]) => !reports.has(key),
  );
  const all = [...reports.values(), ...added.map(([, report]) => report)];
  if (all.length > MAX_REPORTS || jsonFile(all).size > MAX_MEGABYTES * 2 ** 20) {
    throw new Error(
      `the page holds at most ${counted(MAX_REPORTS, "result")} and ${MAX_MEGABYTES} MiB; export and clear them`,
    );
  }
  show(added);
  store(added, []);
  return added.length;
}

export function summaryOf(made: Report[]): string {
  const wrong = made.filter(isWrong).length;
  return `Finished: ${counted(made.length, "result")}${wrong ? `, ${wrong} of them wrong` : ""}.`;
}

export async function importFiles(files: File[]): Promise<void> {
  clearProblems();
  let [read, added] = [0, 0];
  for (const file of files) {
    try {
      const found = await readReports(file);
      added += addReports(found);
      read += found.length;
    } catch (error) {
      const help = "Import what this page exports, or what weft bench --json prints.";
      showProblem(`Cannot import ${file.name}`, `${(error as Error).message}.\n${help}`);
    }
  }
  announce(`Imported ${counted(added, "result")}${added < read ? `; ${read - added} already here` : ""}.`);
}

function remove(keys: string[]): void {
  removed = keys.flatMap((key) => reports.get(key) ?? []);
  undo.hidden = false;
  for (const key of keys) reports.delete(key);
  store([], keys);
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
