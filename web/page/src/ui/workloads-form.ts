// The form that runs the built-in workloads.

import type { DType } from "tensorweft";

import { RESNETS, type Survey } from "../protocol.js";
import type { Report } from "../report.js";
import { runActivities, type Activity } from "./activity.js";
import { chosenDevices, titleOf } from "./devices.js";
import { checkbox, find, onSubmit, ticked } from "./dom.js";
import { addReports, summaryOf } from "./results.js";
import { chosenSeconds } from "./settings.js";

const ONLY_F32 = ["nbody"];

const form = find<HTMLFormElement>("#workloads");
let offered: Survey["workloads"] = [];

export function offerWorkloads({ workloads }: Survey): void {
  if (offered.length) return;
  offered = [...workloads, ...RESNETS.map((name) => ({ name, defaultSize: 224 }))];
  find("#workload-choice").append(
    ...offered.map(({ name }) => checkbox("workload", name, name, !RESNETS.includes(name))),
  );
}

export function startWorkloadsForm(): void {
  onSubmit(form, run);
}

function run(): void {
  const seconds = chosenSeconds();
  if (seconds === undefined) return;
  const wanted = find<HTMLSelectElement>("#precision").value as DType;
  const chosen = offered.filter(({ name }) => ticked(form, "workload").includes(name));
  const made: Report[] = [];
  const activities = chosen.flatMap((workload) =>
    chosenDevices(form).map((device): Activity => ({
      label: `${workload.name} on ${titleOf(device)}`,
      run: async (perform) => {
        const precision = ONLY_F32.includes(workload.name) ? "f32" : wanted;
        const report = await perform("workload", { workload, precision, device, seconds });
        made.push(report);
        addReports([report]);
      },
    })),
  );
  void runActivities(activities, () => summaryOf(made));
}
