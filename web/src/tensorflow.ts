// Turns TensorFlow's files into ONNX, with a wasm module that is fetched when the first such model is loaded.

import { causeOf, invalid, shown, TensorweftError, type ErrorKind } from "./errors.js";
import type { Chunks } from "./sources.js";
import { standalone } from "./standalone.js";
import { abortable, breathe } from "./waking.js";
import type { LoadOptions } from "./load.js";

/** Which part of a file is the model, where the file leaves a choice. */
type Choice = Pick<LoadOptions, "signature" | "inputs" | "outputs">;

/** Those of web/tensorflow. Addresses and lengths come as signed numbers. */
interface Exports {
  memory: WebAssembly.Memory;
  reserve(length: number): number;
  give(): void;
  translate(): number;
  answer_start(): number;
  answer_length(): number;
}

type Answer = Chunks | { other: string | [ErrorKind, string, string | null] | null };

// The URL is written out in the one form that bundlers recognise.
const start = standalone<Exports>("tensorflow", () => new URL("./tensorflow.wasm", import.meta.url));

/** By its first bytes. It may be wrong in saying yes. */
function mayBeTensorFlow(chunks: Chunks): boolean {
  const head = String.fromCharCode(...chunks.slice(0, 16).flatMap((chunk) => [...chunk.subarray(0, 16)]));
  // TFLite, HDF5, a zip archive, a SavedModel, a GraphDef, and JSON.
  // eslint-disable-next-line no-control-regex
  return /^([^]{4}TFL3|\x89HDF|PK\x03\x04|\x08\x01\x12|\n|(\xef\xbb\xbf)?\s*[{[])/.test(head);
}

/** @internal */
export function checkPart({ signature, inputs, outputs }: Choice): void {
  if (signature !== undefined && typeof signature !== "string")
    throw invalid(`signature is ${shown(signature)}`, "give its name");
  for (const [option, names] of Object.entries({ inputs, outputs }) as [string, unknown][]) {
    if (names !== undefined && !(Array.isArray(names) && names.every((name) => typeof name === "string")))
      throw invalid(`${option} is ${shown(names)}`, "give an array of names");
  }
}

/** @internal The model as an ONNX file, which may be `main` itself. `bring` gets another file by its path. */
export async function asOnnx(
  name: string,
  main: Chunks,
  { signature, inputs, outputs, signal }: Choice & { signal?: AbortSignal },
  bring: (path: string) => Promise<Chunks>,
): Promise<Chunks> {
  if (mayBeTensorFlow(main)) {
    const wasm = await abortable(start(), signal);
    let given = [encoded(JSON.stringify({ name, signature, inputs, outputs })), main];
    for (;;) {
      await breathe();
      signal?.throwIfAborted();
      const answer = ask(wasm, name, given);
      if (Array.isArray(answer)) return answer;
      if (answer.other === null) break;
      if (Array.isArray(answer.other)) {
        const [kind, message, help] = answer.other;
        throw new TensorweftError(kind, message, help ?? undefined);
      }
      given = [encoded(answer.other), await bring(answer.other)];
    }
  }
  if (signature === undefined && !inputs?.length && !outputs?.length) return main;
  throw invalid(`${name} is in none of TensorFlow's formats`, "leave out signature, inputs and outputs");
}

function encoded(text: string): Chunks {
  return [new TextEncoder().encode(text)];
}

function ask(wasm: Exports, name: string, given: Chunks[]): Answer {
  try {
    for (const chunks of given) {
      let at = wasm.reserve(chunks.reduce((sum, chunk) => sum + chunk.length, 0)) >>> 0;
      if (!at) throw new TensorweftError("out-of-memory", `${name} does not fit in memory`, "use a smaller model");
      for (const chunk of chunks) {
        new Uint8Array(wasm.memory.buffer).set(chunk, at);
        at += chunk.length;
      }
      wasm.give();
    }
    const isModel = wasm.translate();
    const bytes = new Uint8Array(wasm.memory.buffer, wasm.answer_start() >>> 0, wasm.answer_length() >>> 0);
    return isModel ? [bytes] : { other: JSON.parse(new TextDecoder().decode(bytes)) as null };
  } catch (error) {
    if (!(error instanceof WebAssembly.RuntimeError)) throw error;
    const help = "unless memory ran out, this is a fault in Tensorweft";
    throw new TensorweftError("out-of-memory", `${name} could not be read: ${causeOf(error)}`, help, error);
  }
}
