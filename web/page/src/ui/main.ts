// Starts the page.

import { runActivities, type Activity } from "./activity.js";
import { showDevices } from "./devices.js";
import { find } from "./dom.js";
import { onDrop } from "./files.js";
import { openModel, startModelForm } from "./model-form.js";
import { importFiles, startResults } from "./results.js";
import { startSelftestForm } from "./selftest-form.js";
import { onThreadsChange, showThreads } from "./settings.js";
import { offerWorkloads, startWorkloadsForm } from "./workloads-form.js";

const findDevices: Activity = {
  label: "Looking for devices",
  // Nothing works without its answer, which takes a moment.
  isCancellable: false,
  run: async (perform) => {
    const survey = await perform("survey", undefined).catch((error: unknown) => {
      find("#devices").textContent = "The search for devices did not finish. Reload the page to look again.";
      throw error;
    });
    showDevices(survey);
    showThreads(survey.devices.find(({ id }) => id === "cpu")?.limits.threads ?? 1);
    offerWorkloads(survey);
  },
};

function survey(): void {
  void runActivities([findDevices], () => "Ready.");
}

startResults();
startWorkloadsForm();
startModelForm();
startSelftestForm();
onThreadsChange(survey);
onDrop((files) => {
  if (files.length && files.every(({ name }) => /\.(jsonl?|txt)$/i.test(name))) void importFiles(files);
  else openModel(files);
});
survey();
