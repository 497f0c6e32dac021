// The form that runs the visitor's model.

import type { Port } from "tensorweft";

import { compareOutputs, referenceOf, type Reference } from "../agreement.js";
import { shapesOf, usualSizes } from "../open-sizes.js";
import type { InspectedModel, ModelRequest } from "../protocol.js";
import type { Report } from "../report.js";
import { runActivities, type Activity } from "./activity.js";
import { chosenDevices, titleOf } from "./devices.js";
import { element, facts, find, onSubmit } from "./dom.js";
import { onPick } from "./files.js";
import { counted, shapeText } from "./format.js";
import { addReports, summaryOf } from "./results.js";
import { chosenSeconds } from "./settings.js";

const form = find<HTMLFormElement>("#model");
const setup = find("#model-setup");
const labelField = find<HTMLInputElement>("#model [name=label]");
const peerBox = find<HTMLInputElement>("#model [name=onnxruntime]");

let opened: InspectedModel | undefined;
let sizeFields = new Map<string, HTMLInputElement>();

export function startModelForm(): void {
  onPick(find("#model-pick"), find("#model-files"), openModel);
  onSubmit(form, () => opened && run(opened));
}

export function openModel(files: File[]): void {
  const activity: Activity = {
    label: `Opening ${files.map(({ name }) => name).join(", ")}`,
    run: async (perform) => {
      // Or a file that fails to open would seem to be the one that then runs.
      [opened, setup.hidden] = [undefined, true];
      show((opened = await perform("inspect", files)));
    },
  };
  void runActivities(
    [activity],
    () => `The model is ready to run. It has ${counted(opened?.inputs.length ?? 0, "input")}.`,
  );
}

function show(inspected: InspectedModel): void {
  const { model, inputs, isOnnx } = inspected;
  const declared = ({ name, dtype, shape }: Port): [string, string] => [
    name,
    `${dtype} ${shape ? shapeText(shape) : "of any shape"}`,
  ];
  const sizeField = (name: string, attributes: Record<string, string>): [string, HTMLInputElement] => [
    name,
    element("input", { "data-size": name, required: "", ...attributes }),
  ];
  const wholeShape = { pattern: String.raw`[1-9]\d*([x×, ]+[1-9]\d*)*`, placeholder: "1x3x224x224" };
  sizeFields = new Map([
    ...[...usualSizes(inspected)].map(([name, { usual, least }]) =>
      sizeField(name, { type: "number", min: `${least}`, value: `${usual}` }),
    ),
    ...inputs.filter(({ shape }) => !shape).map(({ name }) => sizeField(name, wholeShape)),
  ]);
  find("#model-inputs").replaceChildren(facts(inputs.map(declared)));
  find("#model-sizes").replaceChildren(
    ...[...sizeFields].map(([name, field]) => element("label", { class: "field" }, element("span", {}, name), field)),
  );
  peerBox.disabled = !isOnnx;
  find("#only-onnx").hidden = isOnnx;
  labelField.value = model.name;
  setup.hidden = false;
}

/** The first run that works is what the others are compared with: onnxruntime-web on wasm, where that is asked for. */
function run(model: InspectedModel): void {
  const seconds = chosenSeconds();
  if (seconds === undefined) return;
  const shapes = shapesOf(model.inputs, (name) => sizeFields.get(name)?.value ?? "");
  const label = labelField.value;
  const runtimes: ModelRequest["runtime"][] = ["tensorweft"];
  if (peerBox.checked && model.isOnnx) runtimes.unshift("onnxruntime-web");
  const made: Report[] = [];
  let reference: Reference | undefined;
  const activities = chosenDevices(form).flatMap((device) =>
    runtimes.map((runtime): Activity => {
      const name = `${runtime === "tensorweft" ? "Tensorweft" : runtime} on ${titleOf(device)}`;
      return {
        label: name,
        run: async (perform) => {
          const result = await perform("model", { ...model, label, shapes, runtime, device, seconds });
          const { report, outputs } = result;
          if (reference) report.check = compareOutputs(outputs, reference);
          reference ??= referenceOf(name, result, model.hasNarrowWeights);
          made.push(report);
          addReports([report]);
        },
      };
    }),
  );
  void runActivities(activities, () => summaryOf(made));
}
