// Waiting: for the module, for an abort, and for the page to have its turn.

import { platform } from "./platform.js";

/** How long work may go on before the page gets to draw and to handle input. */
const SLICE_MS = 10;

const sleepers = new Set<() => void>();
let sliceStart = 0;

/** Resolves at the next {@link wakeAll}. Tasks are few, so all are woken and each sees whether it can go on. */
export function nextWake(): Promise<void> {
  return new Promise((resolve) => sleepers.add(resolve));
}

export function wakeAll(): void {
  for (const wake of sleepers) wake();
  sleepers.clear();
}

/** Lets other tasks run if this one has had its share. Timers are no use for that, being slowed in hidden tabs. */
export async function breathe(): Promise<void> {
  if (performance.now() - sliceStart < SLICE_MS) return;
  await new Promise<void>((resolve) => {
    if (platform.defer) return platform.defer(resolve);
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = (): void => {
      port1.close();
      resolve();
    };
    port2.postMessage(undefined);
  });
  sliceStart = performance.now();
}

/** `promise`, unless `signal` aborts first. */
export async function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  let stop = (): void => undefined;
  const aborted = new Promise<void>((resolve) => (stop = resolve));
  if (signal.aborted) stop();
  signal.addEventListener("abort", stop);
  try {
    await Promise.race([promise, aborted]);
  } finally {
    signal.removeEventListener("abort", stop);
  }
  signal.throwIfAborted();
  return promise;
}
