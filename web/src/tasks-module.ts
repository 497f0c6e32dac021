// Messages to and from the modules of web/tasks, each of which is fetched when it is first needed.

import { causeOf, TensorweftError, type ErrorKind } from "./errors.js";
import { standalone } from "./standalone.js";

/** Addresses and lengths come as signed numbers. */
interface Exports {
  memory: WebAssembly.Memory;
  clear(): void;
  reserve(length: number): number;
  send(): number;
  part_start(number: number): number;
  part_length(number: number): number;
}

/** @internal The blobs of a message, each in pieces. Its JSON refers to them by number. */
export type Blobs = (readonly ArrayBufferView[])[];

/** @internal */
export interface Answer {
  json: Record<string, unknown>;
  blobs: ArrayBuffer[];
}

/** @internal Sends a message to one instance. */
export type Send = (json: object, blobs?: Blobs) => Answer;

// Each URL is written out in the one form that bundlers recognise.
const startTasks = standalone<Exports>("tasks", () => new URL("./tasks.wasm", import.meta.url));
const startDecoders = standalone<Exports>("decoders", () => new URL("./decoders.wasm", import.meta.url));

/** @internal */
export async function openTasks(): Promise<Send> {
  return sender(await startTasks());
}

/** @internal */
export async function openDecoders(): Promise<Send> {
  return sender(await startDecoders());
}

function sender(wasm: Exports): Send {
  let crash: TensorweftError | undefined;
  return (json, blobs = []) => {
    if (crash) throw crash;
    try {
      return exchange(wasm, json, blobs);
    } catch (error) {
      if (!(error instanceof WebAssembly.RuntimeError)) throw error;
      const help = "make the pipeline again; unless memory ran out or a file is damaged, this is a fault in Tensorweft";
      throw (crash = new TensorweftError("crashed", `the pipeline stopped: ${causeOf(error)}`, help, error));
    }
  };
}

function exchange(wasm: Exports, json: object, blobs: Blobs): Answer {
  wasm.clear();
  for (const pieces of [[new TextEncoder().encode(JSON.stringify(json))], ...blobs]) {
    let at = wasm.reserve(pieces.reduce((sum, piece) => sum + piece.byteLength, 0)) >>> 0;
    if (!at) throw new TensorweftError("out-of-memory", "the input does not fit in memory", "give less at once");
    for (const { buffer, byteOffset, byteLength } of pieces) {
      new Uint8Array(wasm.memory.buffer).set(new Uint8Array(buffer, byteOffset, byteLength), at);
      at += byteLength;
    }
  }
  const [text, ...parts] = Array.from({ length: wasm.send() }, (_, number) => {
    const first = wasm.part_start(number) >>> 0;
    return wasm.memory.buffer.slice(first, first + (wasm.part_length(number) >>> 0));
  });
  const answer = JSON.parse(new TextDecoder().decode(text)) as { error?: [ErrorKind, string, string | null] };
  if (answer.error) throw new TensorweftError(answer.error[0], answer.error[1], answer.error[2] ?? undefined);
  return { json: answer, blobs: parts };
}
