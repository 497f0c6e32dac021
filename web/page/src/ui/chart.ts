// A bar chart of the reports of one workload or model.

import { precisionOf, type Report } from "../report.js";
import { isWrong, measureOf, subjectOf, workOf } from "./describe.js";
import { element } from "./dom.js";

/** Groups the reports, in the order in which their subjects first came. */
export function bySubject(reports: Iterable<Report>): [Report, ...Report[]][] {
  const groups = new Map<string, [Report, ...Report[]]>();
  for (const report of reports) {
    const key = `${measureOf(report).unit} ${subjectOf(report)}`;
    if (!groups.get(key)?.push(report)) groups.set(key, [report]);
  }
  return [...groups.values()];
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
  const rows = reports.toSorted(bestFirst).map((report) => {
    const row = rowOf(report);
    row.style.setProperty("--length", String(lengthOf(valueOf(report))));
    row.classList.toggle("no-bar", !valueOf(report));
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
