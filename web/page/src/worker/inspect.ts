// Finds the model among the visitor's files, its external data among the rest, and what inputs it takes.

import { describeModel } from "tensorweft/diagnostics";

import type { InspectedModel } from "../protocol.js";

const MISSING_DATA = /keeps its weights in another file, (.*)\n/;
const END_BYTES = 1 << 20;

export async function inspectModel(files: File[]): Promise<InspectedModel> {
  const [model, ...rivals] = files.length === 1 ? files : files.filter(({ name }) => /\.onnx$/i.test(name));
  if (!model || rivals.length) throw new Error("choose one .onnx file, with its external data if it has any");
  let externalData = Object.fromEntries(files.filter((file) => file !== model).map((file) => [file.name, file]));
  for (;;) {
    try {
      const facts = await describeModel(model, { externalData });
      return { model, externalData, ...facts, fingerprint: await fingerprintOf(model), isOnnx: await isOnnx(model) };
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

/** The SHA-256 of its length in decimal, its first MiB and its last. */
async function fingerprintOf(file: File): Promise<string | undefined> {
  if (!isSecureContext) return undefined;
  const sample = new Blob([String(file.size), file.slice(0, END_BYTES), file.slice(-END_BYTES)]);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await sample.arrayBuffer()));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Of the formats that load, only ONNX and a SavedModel start with the number of a version, which for that one is 1. */
async function isOnnx(file: File): Promise<boolean> {
  const [field, version = 0] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  return field === 8 && version > 1;
}
