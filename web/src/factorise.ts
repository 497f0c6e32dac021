// Factorises matrices for the engine, with a wasm module that is fetched when the first one is computed.

import { causeOf, TensorweftError, type ErrorKind } from "./errors.js";
import { standalone } from "./standalone.js";
import { wakeAll } from "./waking.js";

/** Those of web/linalg. Addresses and lengths come as signed numbers. */
interface Exports {
  memory: WebAssembly.Memory;
  reserve(length: number): number;
  factorise(method: number, isComplex: boolean): number;
  answer_start(): number;
  answer_length(): number;
}

/** The engine waits until this has one of the two. */
interface Job {
  elements?: Float64Array;
  failure?: { kind: ErrorKind; cause: string; help?: string };
}

/** An instance whose memory has grown past this is dropped, since that is the only way to give it back. */
const KEPT_BYTES = 32 << 20;

// The URL is written out in the one form that bundlers recognise.
const start = standalone<Exports>("linalg", () => new URL("./linalg.wasm", import.meta.url));
let instance: Exports | undefined;

/** The engine calls this, so it never throws. */
export function factorise(method: number, isComplex: boolean, operands: Float64Array): Job {
  if (instance) return solved(instance, method, isComplex, operands);
  const job: Job = {};
  void start()
    .then(
      (wasm) => Object.assign(job, solved(wasm, method, isComplex, operands)),
      (error: unknown) => Object.assign(job, failed(error)),
    )
    .finally(wakeAll);
  return job;
}

function solved(wasm: Exports, method: number, isComplex: boolean, operands: Float64Array): Job {
  instance = undefined;
  try {
    const at = wasm.reserve(operands.length) >>> 0;
    new Float64Array(wasm.memory.buffer, at, operands.length).set(operands);
    const isSolved = wasm.factorise(method, isComplex);
    const first = wasm.answer_start() >>> 0;
    const answer = wasm.memory.buffer.slice(first, first + (wasm.answer_length() >>> 0));
    if (wasm.memory.buffer.byteLength <= KEPT_BYTES) instance = wasm;
    if (isSolved) return { elements: new Float64Array(answer) };
    return { failure: { kind: "invalid-input", cause: new TextDecoder().decode(answer) } };
  } catch (error) {
    return failed(error);
  }
}

function failed(error: unknown): Job {
  if (error instanceof TensorweftError)
    return { failure: { kind: error.kind, cause: causeOf(error), help: error.help } };
  const help = "unless memory ran out, this is a fault in Tensorweft";
  return { failure: { kind: "out-of-memory", cause: `it stopped: ${causeOf(error)}`, help } };
}
