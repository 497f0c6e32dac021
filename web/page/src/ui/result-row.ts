// One report in a chart: a labelled bar, which opens to show the rest.

import type { Check, Report } from "../report.js";
import {
  hardwareOf,
  isWrong,
  measureOf,
  placeOf,
  seriesOf,
  sortedShapes,
  tokensPerSecond,
  workOf,
} from "./describe.js";
import { badge, element, facts, type Child } from "./dom.js";
import { rounded, shapeText } from "./format.js";

export function resultRow(report: Report, remove: () => void): HTMLElement {
  const { value, unit } = measureOf(report);
  const tokens = isWrong(report) ? undefined : tokensPerSecond(report);
  const summary = element(
    "summary",
    {},
    element(
      "span",
      { class: "who" },
      element("strong", {}, placeOf(report)),
      " ",
      element("bdi", {}, hardwareOf(report)),
    ),
    // The speed of a wrong result is worth nothing.
    element(
      "span",
      { class: "value" },
      ...(isWrong(report) ? [] : [element("strong", {}, rounded(value)), ` ${unit}`]),
    ),
    element("span", { class: "track", "aria-hidden": "true" }, element("span", { class: "bar" })),
    element(
      "span",
      { class: "marks" },
      element("span", { class: "work" }, workOf(report)),
      !!tokens && element("span", { class: "work" }, `${rounded(tokens)} tokens a second`),
      element("span", { class: "work ratio" }),
      report.software && badge("Software, not a GPU", "warn"),
      report.check && verdict(report.check),
    ),
  );
  const button = element("button", { type: "button", class: "quiet" }, "Remove this result");
  button.addEventListener("click", remove);
  const details = element("details", {}, summary, facts(particulars(report)), button);
  return element("li", { class: "row", "data-series": seriesOf(report) }, details);
}

function verdict({ passed, against }: Check): HTMLElement {
  if (against === undefined) return passed ? badge("Checked", "good") : badge("Wrong result", "bad");
  return passed ? badge("Outputs agree", "good") : badge("Outputs differ", "bad");
}

function particulars(report: Report): [string, Child][] {
  const { unit } = measureOf(report);
  const { model, size, precision, check, runtime, runtime_version } = report;
  const ms = (time: number | null | undefined): Child => time != null && `${rounded(time)} ms`;
  const shapes = sortedShapes(report).map(([name, shape]) => `${name} ${shapeText(shape)}`);
  const error = check && (typeof check.error === "number" ? rounded(check.error) : check.error);
  return [
    [unit === "ms" ? "Model" : "Workload", model],
    ["Inputs", shapes.join(", ")],
    ["Median", ms(report.median_ms)],
    ["Fastest", ms(report.min_ms)],
    ["First run", ms(report.first_run_ms)],
    ["Load", ms(report.load_ms)],
    [
      "Timed runs",
      report.runs != null && `${report.runs}${(report.repeat ?? 1) > 1 ? `, of ${report.repeat} repeats each` : ""}`,
    ],
    ["Relative error", check && `${error} (${check.tolerance} allowed)`],
    ["Compared with", check?.against],
    ["Runtime", runtime && `${runtime} ${runtime_version ?? ""}`],
    ["Browser", report.browser],
    [
      "Natively",
      size != null &&
        element("code", {}, `weft bench ${model} --size ${size} --precision ${precision ?? "f32"} --json`),
    ],
  ];
}
