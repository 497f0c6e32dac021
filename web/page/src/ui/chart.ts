// A bar chart of the reports of one workload or model.

import { precisionOf, type Report } from "../report.js";
import { hardwareOf, isWrong, measureOf, placeOf, subjectOf, workOf } from "./describe.js";
import { element } from "./dom.js";
import { rounded } from "./format.js";

/**
 * Groups the reports, in the order in which their subjects first came. A model is known by its content. A report that has
 * no fingerprint goes by its name, and joins the one model of that name, if there is just one.
 */
export function bySubject(all: Iterable<Report>): [Report, ...Report[]][] {
  const reports = [...all];
  const named = new Map<string, Set<string>>();
  for (const report of reports) {
    const name = subjectOf(report);
    if (report.model_fingerprint) named.set(name, (named.get(name) ?? new Set<string>()).add(report.model_fingerprint));
  }
  const groups = new Map<string, [Report, ...Report[]]>();
  for (const report of reports) {
    const [namesake, rival] = named.get(subjectOf(report)) ?? [];
    const fingerprint = report.model_fingerprint ?? (rival ? undefined : namesake);
    const key = JSON.stringify([measureOf(report).unit, fingerprint ?? [subjectOf(report)]]);
    if (!groups.get(key)?.push(report)) groups.set(key, [report]);
  }
  return [...groups.values()];
}

/** How a result stands to the best one of the same work. */
function ratioOf(report: Report, best: Report | undefined): string {
  if (!best || isWrong(report)) return "";
  if (best === report) return "The fastest";
  const times = report.median_ms / best.median_ms;
  const standing = times < 1.005 ? "As fast as" : `Takes ${rounded(times)}× as long as`;
  return `${standing} ${placeOf(best)} (${hardwareOf(best)})`;
}

/** The right result that took least time, for each size and precision that has several. */
function fastestByWork(reports: Report[]): Map<string, Report> {
  const [first, fastest] = [new Map<string, Report>(), new Map<string, Report>()];
  for (const report of reports.filter((each) => !isWrong(each)).sort((a, b) => a.median_ms - b.median_ms)) {
    const best = first.get(workOf(report));
    (best ? fastest : first).set(workOf(report), best ?? report);
  }
  return fastest;
}

export function chart(
  reports: [Report, ...Report[]],
  rowOf: (report: Report) => HTMLElement,
  logarithmic: boolean,
): HTMLElement {
  const { unit } = measureOf(reports[0]);
  const isTime = unit === "ms";
  const valueOf = (report: Report): number => (isWrong(report) ? 0 : measureOf(report).value);
  const lengthOf = scale(reports.map(valueOf), logarithmic);
  const bestFirst = (a: Report, b: Report): number =>
    Number(isWrong(a)) - Number(isWrong(b)) || (valueOf(a) - valueOf(b)) * (isTime ? 1 : -1);
  const fastest = fastestByWork(reports);
  const fingerprint = reports.find((report) => report.model_fingerprint)?.model_fingerprint;
  const rows = reports.toSorted(bestFirst).map((report) => {
    const row = rowOf(report);
    row.style.setProperty("--length", String(lengthOf(valueOf(report))));
    row.classList.toggle("no-bar", !valueOf(report));
    row.querySelector(".ratio")?.replaceChildren(ratioOf(report, fastest.get(workOf(report))));
    return row;
  });
  const mixed = new Set(reports.map(workOf)).size > 1;
  const precisions = new Set(reports.map(precisionOf));
  const differing = precisions.size > 1 ? "Sizes or precisions" : "Sizes";
  const caveat = isTime ? "so the times are not of the same work" : "and smaller work tends to reach a lower rate";
  const reading = `${isTime ? "median ms, shorter" : `${unit}, longer`} is better${logarithmic ? ", log scale" : ""}`;
  return element(
    "section",
    { class: `card chart${mixed ? " mixed" : ""}` },
    element("header", {}, element("h3", {}, subjectOf(reports[0])), element("span", { class: "hint" }, reading)),
    fingerprint && element("p", { class: "hint" }, `Fingerprint ${fingerprint.slice(0, 8)}`),
    mixed &&
      element("p", { class: "hint" }, element("span", { class: "caveat" }, `${differing} differ`), `, ${caveat}.`),
    element("ol", {}, ...rows),
  );
}

/** From a value to a length from 0 to 1. A logarithmic scale begins a decade below the least value. */
function scale(values: number[], logarithmic: boolean): (value: number) => number {
  const positive = values.filter((value) => value > 0);
  const [least, most] = [Math.min(...positive), Math.max(...positive)];
  const decades = (value: number): number => Math.log10(value) - Math.log10(least) + 1;
  return (value) => (value <= 0 ? 0 : logarithmic ? decades(value) / decades(most) : value / most);
}
