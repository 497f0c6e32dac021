// Turns the module's tasks into promises, which always settle.

import type { Wasm } from "./builds.js";
import { viewOf } from "./checks.js";
import { engine, free, guard, guardAside, whenRunning } from "./engine.js";
import { causeOf, TensorweftError } from "./errors.js";
import type { Task, Upload } from "./generated/relaxed.js";
import { abortable, breathe, nextWake, wakeAll } from "./waking.js";

/** Copied between two chances for the page to draw. A file outside wasm is also given back in such pieces. */
const PIECE_BYTES = 1 << 20;

/**
 * `begin` keeps its place among the calls around it, so what it uses may be disposed of as soon as this returns.
 * The work starts once what `before` gives has settled.
 */
export async function perform<T>(
  begin: (wasm: Wasm) => Task,
  signal?: AbortSignal,
  before?: () => unknown,
): Promise<T> {
  signal?.throwIfAborted();
  const begun = new Promise<Task>((resolve) => {
    whenRunning(() => {
      // An executor runs at once, and turns a throw into a rejection.
      resolve(new Promise((made) => made(guard(begin))));
    });
  });
  const [task] = await Promise.all([begun, engine()]);
  try {
    if (before) await abortable(Promise.resolve(before()), signal);
    for (;;) {
      signal?.throwIfAborted();
      const woken = nextWake();
      const result = guardAside(() => task.poll());
      if (result) return result[0] as T;
      await abortable(woken, signal);
      await breathe();
    }
  } finally {
    free(task);
    // This task's last wait would otherwise stay on the list until something else wakes it.
    wakeAll();
  }
}

function copyOf(piece: Uint8Array): Uint8Array {
  try {
    return new Uint8Array(piece);
  } catch (error) {
    const help = "dispose of what is not used";
    throw new TensorweftError("out-of-memory", `there is no room for the file: ${causeOf(error)}`, help, error);
  }
}

/**
 * Copies a file into the module's memory, or, if it `staysOutside`, into buffers from which the module reads parts. It
 * empties `chunks` as it goes, so that the file is never there twice.
 */
export async function upload(
  chunks: Uint8Array[],
  signal: AbortSignal | undefined,
  staysOutside = false,
): Promise<Upload> {
  const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
  const target = guardAside((wasm) => new wasm.Upload(length, staysOutside));
  try {
    chunks.reverse();
    for (let chunk = chunks.pop(); chunk; chunk = chunks.pop()) {
      for (let at = 0; at < chunk.length; at += PIECE_BYTES) {
        const view = chunk.subarray(at, at + PIECE_BYTES);
        const piece = staysOutside ? copyOf(view) : view;
        guardAside(() => target.append(piece));
        await breathe();
        signal?.throwIfAborted();
      }
      // A buffer that was transferred meanwhile has only seemed to end early.
      viewOf(chunk.buffer);
    }
    return target;
  } catch (error) {
    free(target);
    throw error;
  }
}
