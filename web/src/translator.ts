// Runs web/tensorflow on a thread of its own, since it reads a model in one long call.

import { fetchConfigured } from "./engine.js";
import type { Chunks } from "./sources.js";
import { breathe } from "./waking.js";
import { startThread, type Thread } from "./workers.js";

/** Addresses and lengths come as signed numbers. */
interface Exports {
  memory: WebAssembly.Memory;
  reserve(length: number): number;
  give(): void;
  translate(): number;
  answer_start(): number;
  answer_length(): number;
}

/** A file's length, then its pieces, then the word for its end. */
type Order = number | Uint8Array | "give" | "translate";

/** @internal `bytes` are the model, or else JSON. There is a `fault` if memory ran out or the module trapped. */
export type Answer = { isModel: boolean; bytes: Uint8Array<ArrayBuffer> } | { fault: string };

/** Copied between two chances for the page to draw. */
const PIECE_BYTES = 1 << 22;

/** A thread gets this as text, so it may use nothing around it, nor syntax for which a compiler adds helpers. */
function serve(given: { module: WebAssembly.Module; port: MessagePort }, answer: (value: unknown) => void): void {
  // A library may link wasm-bindgen, whose imports none of the exports reach.
  const imports: Record<string, WebAssembly.ModuleImports> = {};
  WebAssembly.Module.imports(given.module).forEach((entry) => {
    (imports[entry.module] = imports[entry.module] ?? {})[entry.name] = Number;
  });
  const wasm = new WebAssembly.Instance(given.module, imports).exports as unknown as Exports;
  let at = 0;
  given.port.addEventListener("message", (event: MessageEvent<Order>) => {
    const order = event.data;
    try {
      if (order === "give") {
        wasm.give();
      } else if (order === "translate") {
        const isModel = wasm.translate() !== 0;
        const bytes = new Uint8Array(wasm.memory.buffer, wasm.answer_start() >>> 0, wasm.answer_length() >>> 0).slice();
        given.port.postMessage({ isModel, bytes }, [bytes.buffer]);
      } else if (ArrayBuffer.isView(order)) {
        new Uint8Array(wasm.memory.buffer).set(order, at);
        at += order.length;
      } else if (!(at = wasm.reserve(order) >>> 0)) {
        throw new Error("it does not fit in memory");
      }
    } catch (error) {
      given.port.postMessage({ fault: (error as Error).message });
      given.port.close();
    }
  });
  given.port.start();
  answer("ready");
}

/** @internal */
export class Translator {
  readonly #port: MessagePort;
  readonly #thread: Thread | undefined;

  private constructor(port: MessagePort, thread?: Thread) {
    this.#port = port;
    this.#thread = thread;
  }

  /** Where a page's policy forbids Workers, it runs on the caller's thread. */
  static async start(): Promise<Translator> {
    // The URL is written out in the one form that bundlers recognise.
    const module = await fetchConfigured("tensorflow", () => new URL("./tensorflow.wasm", import.meta.url));
    const { port1, port2 } = new MessageChannel();
    const thread = startThread(serve.toString(), { module, port: port2 }, [port2]);
    try {
      await thread.answered;
      return new Translator(port1, thread);
    } catch {
      thread.terminate();
      port1.close();
      const local = new MessageChannel();
      serve({ module, port: local.port2 }, () => undefined);
      return new Translator(local.port1);
    }
  }

  /** Adds these files to those that it has, and tries to translate the model. */
  async ask(files: Chunks[]): Promise<Answer> {
    const answered = new Promise<Answer>((resolve) => {
      this.#port.onmessage = ({ data }: MessageEvent<Answer>): void => resolve(data);
    });
    for (const chunks of files) {
      this.#port.postMessage(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
      for (const chunk of chunks) {
        for (let at = 0; at < chunk.length; at += PIECE_BYTES) {
          const piece = new Uint8Array(chunk.subarray(at, at + PIECE_BYTES));
          this.#port.postMessage(piece, [piece.buffer]);
          await breathe();
        }
      }
      this.#port.postMessage("give");
    }
    this.#port.postMessage("translate");
    return answered;
  }

  end(): void {
    this.#port.close();
    this.#thread?.terminate();
  }
}
