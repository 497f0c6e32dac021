// Turns TensorFlow's files into ONNX, with a wasm module that is fetched when the first such model is loaded.

import { invalid, shown, TensorweftError, type ErrorKind } from "./errors.js";
import type { Chunks } from "./sources.js";
import { Translator } from "./translator.js";
import { abortable } from "./waking.js";
import type { LoadOptions } from "./load.js";

/** Which part of a file is the model, where the file leaves a choice. */
type Choice = Pick<LoadOptions, "signature" | "inputs" | "outputs">;

/** The path of a file that is needed, an error, or `null` if the file is not TensorFlow's. */
type Other = string | [ErrorKind, string, string | null] | null;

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
    const starting = Translator.start();
    try {
      const translator = await abortable(starting, signal);
      for (let given = [encoded(JSON.stringify({ name, signature, inputs, outputs })), main]; ;) {
        const answer = await abortable(translator.ask(given), signal);
        if ("fault" in answer) {
          const help = "unless memory ran out, this is a fault in Tensorweft";
          throw new TensorweftError("out-of-memory", `${name} could not be read: ${answer.fault}`, help);
        }
        if (answer.isModel) return [answer.bytes];
        const other = JSON.parse(new TextDecoder().decode(answer.bytes)) as Other;
        if (other === null) break;
        if (Array.isArray(other)) throw new TensorweftError(other[0], other[1], other[2] ?? undefined);
        given = [encoded(other), await bring(other)];
      }
    } finally {
      starting.then((translator) => translator.end()).catch(() => undefined);
    }
  }
  if (signature === undefined && !inputs?.length && !outputs?.length) return main;
  throw invalid(`${name} is in none of TensorFlow's formats`, "leave out signature, inputs and outputs");
}

function encoded(text: string): Chunks {
  return [new TextEncoder().encode(text)];
}
