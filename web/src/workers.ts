// Threads that run a function which is given as text. That needs nothing from a bundler, and works from another origin.

import { platform } from "./platform.js";

export interface Thread {
  /** Its first answer. It rejects if the thread does not start, or throws before that. */
  answered: Promise<unknown>;
  terminate(): void;
}

/** `code` is a function of `data` and of a way to answer. The `ports` in `data` are transferred. */
export function startThread(code: string, data: unknown, ports: MessagePort[] = []): Thread {
  let thread: { terminate(): void } | undefined;
  const answered = new Promise((hear, reject) => {
    const fail = (): void => reject(new Error("the thread did not start"));
    thread = (platform.startThread ?? startWorker)(code, data, ports, hear, fail);
  });
  return { answered, terminate: () => thread?.terminate() };
}

function startWorker(
  code: string,
  data: unknown,
  ports: MessagePort[],
  hear: (answer: unknown) => void,
  fail: () => void,
): Worker {
  const text = `onmessage = ({ data }) => (${code})(data, postMessage);`;
  const script = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  const worker = new Worker(script, { name: "tensorweft" });
  worker.onerror = (event): void => {
    event.preventDefault();
    URL.revokeObjectURL(script);
    fail();
  };
  worker.onmessage = (event): void => {
    URL.revokeObjectURL(script);
    hear(event.data);
  };
  worker.postMessage(data, ports);
  return worker;
}
