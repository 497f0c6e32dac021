// The Worker: does one task, and is then ended by the page.

import { configure, TensorweftError } from "tensorweft";

import { RESNETS, type Order, type Reply, type Tasks, type Tell } from "../protocol.js";
import { inspectModel } from "./inspect.js";
import { measureModel } from "./model.js";
import { measureResNet } from "./resnet.js";
import { selftest } from "./selftest.js";
import { survey } from "./survey.js";
import { measureWorkload } from "./workload.js";

const TASKS: {
  [Name in keyof Tasks]: (request: Tasks[Name]["request"], tell: Tell) => Promise<Tasks[Name]["result"]>;
} = {
  survey,
  workload: (request, tell) =>
    (RESNETS.includes(request.workload.name) ? measureResNet : measureWorkload)(request, tell),
  inspect: inspectModel,
  model: measureModel,
  selftest,
};

function reply(message: Reply<unknown>): void {
  postMessage(message);
}

async function obey<Name extends keyof Tasks>({ task, request, threads }: Order<Name>): Promise<void> {
  try {
    if (threads !== undefined) configure({ threads });
    const result = await TASKS[task](request, (fraction, doing) => reply({ type: "progress", fraction, doing }));
    reply({ type: "done", result });
  } catch (error) {
    const kind = error instanceof TensorweftError ? error.kind : undefined;
    reply({ type: "failed", message: error instanceof Error ? error.message : String(error), kind });
  }
}

addEventListener("message", ({ data }: MessageEvent<Order>) => void obey(data));
