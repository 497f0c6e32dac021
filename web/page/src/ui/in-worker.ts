// Runs one task in a Worker of its own. Ending the Worker is the only way to stop wasm that is busy, and it also gives
// back all memory and threads, so that no measurement disturbs the next.

import type { Order, Reply, Tasks, Tell } from "../protocol.js";

export class TaskError extends Error {
  constructor(
    message: string,
    readonly kind?: string,
  ) {
    super(message);
  }
}

export async function inWorker<Name extends keyof Tasks>(
  order: Order<Name>,
  signal: AbortSignal,
  tell: Tell,
): Promise<Tasks[Name]["result"]> {
  signal.throwIfAborted();
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  try {
    return await new Promise((resolve, reject) => {
      signal.addEventListener("abort", () => reject(new TaskError("cancelled")));
      worker.onerror = (event): void => {
        event.preventDefault();
        reject(
          new TaskError(event.message || "the Worker did not start; check that all of the page's files are served"),
        );
      };
      worker.onmessage = ({ data }: MessageEvent<Reply<Tasks[Name]["result"]>>): void => {
        if (data.type === "progress") tell(data.fraction, data.doing);
        else if (data.type === "done") resolve(data.result);
        else reject(new TaskError(data.message, data.kind));
      };
      worker.postMessage(order);
    });
  } finally {
    worker.terminate();
  }
}
