// Finds the model among the visitor's files, its external data among the rest, and what inputs it takes.

import { load } from "tensorweft";

import type { InspectedModel } from "../protocol.js";

const MISSING_DATA = /keeps its weights in another file, (.*)\n/;

export async function inspectModel(files: File[]): Promise<InspectedModel> {
  const [model, ...rivals] = files.length === 1 ? files : files.filter(({ name }) => /\.onnx$/i.test(name));
  if (!model || rivals.length) throw new Error("choose one .onnx file, with its external data if it has any");
  let externalData = Object.fromEntries(files.filter((file) => file !== model).map((file) => [file.name, file]));
  for (;;) {
    try {
      const { inputs } = await load(model, { device: "cpu", externalData });
      return { model, externalData, inputs };
    } catch (cause) {
      const path = MISSING_DATA.exec(String(cause))?.[1];
      if (path === undefined || Object.hasOwn(externalData, path)) throw cause;
      // A chosen file has no folder, though the model may name one.
      const file = files.find(({ name }) => path.endsWith(`/${name}`));
      if (!file) throw new Error(`its weights are in another file, ${path}; choose or drop both together`, { cause });
      externalData = { ...externalData, [path]: file };
    }
  }
}
