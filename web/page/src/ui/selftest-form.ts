// The form that runs the kernel self-test, and its results.

import type { FamilyResult, SelftestReport } from "../protocol.js";
import { runActivities, type Activity } from "./activity.js";
import { chosenDevices, titleOf } from "./devices.js";
import { badge, element, facts, find, onSubmit } from "./dom.js";
import { saveJson } from "./files.js";
import { counted } from "./format.js";

const FAILURES_SHOWN = 5;

const form = find<HTMLFormElement>("#selftest");
const save = find<HTMLButtonElement>("#selftest-export");
let reports: SelftestReport[] = [];

export function startSelftestForm(): void {
  onSubmit(form, run);
  save.addEventListener("click", () => saveJson("tensorweft-selftest.json", reports));
}

function run(): void {
  const seconds = find<HTMLInputElement>("#selftest-seconds").valueAsNumber;
  const activities = chosenDevices(form).map((device): Activity => ({
    label: `Self-test on ${titleOf(device)}`,
    run: async (perform) => show([...reports, await perform("selftest", { device, seconds })]),
  }));
  show([]);
  void runActivities(activities, () => {
    const cases = reports.reduce((sum, report) => sum + report.cases, 0);
    const failures = reports.flatMap(({ families }) => families.flatMap((family) => family.failures)).length;
    return `The self-test ran ${counted(cases, "case")}, and ${failures || "none"} failed.`;
  });
}

function show(latest: SelftestReport[]): void {
  reports = latest;
  save.disabled = !reports.length;
  find("#selftest-results").replaceChildren(...reports.map(outcome));
}

function outcome({ device, software, failed, cases, cases_listed, families }: SelftestReport): HTMLElement {
  const skipped = families.filter(({ status }) => status === "skipped").length;
  const summary = element(
    "summary",
    {},
    `${titleOf({ id: device, software })}: ${cases} of ${counted(cases_listed, "case")} run `,
    failed ? badge("Failed", "bad") : badge("Passed", "good"),
    " ",
    skipped > 0 && badge(`${skipped} of ${families.length} families not reached`, "warn"),
  );
  const failures = families.flatMap(({ name, failures: texts }) =>
    texts.slice(0, FAILURES_SHOWN).map((text) => element("p", { class: "failure" }, `${name}, ${text}`)),
  );
  const tally = (family: FamilyResult): [string, string] => [
    family.name,
    family.cases ? `${family.cases - family.failures.length} of ${family.cases} passed` : "not reached",
  ];
  return element("details", failed ? { open: "" } : {}, summary, ...failures, facts(families.map(tally)));
}
