// Starts threads that share the module's memory, and lends them to its thread pool.

import type { Instance } from "./builds.js";
import { startThread } from "./workers.js";

const STACK_BYTES = 1 << 20;
const PATIENCE_MS = 10_000;

// Kernels call no JavaScript, so these threads need no bindings.
const HELPER = `({ module, kernels, memory }, answer) => {
  const imports = {};
  for (const { module: from, name, kind } of WebAssembly.Module.imports(module)) {
    (imports[from] ??= {})[name] = kind === "memory" ? memory : () => {};
  }
  const { exports } = new WebAssembly.Instance(module, imports);
  new WebAssembly.Instance(kernels, { main: exports });
  exports.__wbindgen_start(${STACK_BYTES});
  exports.enlist_thread();
  answer("enlisted");
  try {
    exports.serve_thread();
  } finally {
    exports.abandon_thread();
  }
}`;

/** Resolves to how many of `count` helpers started. `kernels` is the CPU's chunk. */
export async function startHelpers(
  { module, memory }: Instance,
  kernels: WebAssembly.Module,
  count: number,
): Promise<number> {
  const start = (): Promise<boolean> =>
    new Promise((resolve) => {
      const thread = startThread(HELPER, { module, kernels, memory });
      const end = (hasStarted: boolean): void => {
        clearTimeout(timer);
        if (!hasStarted) thread.terminate();
        resolve(hasStarted);
      };
      const timer = setTimeout(end, PATIENCE_MS, false);
      thread.answered.then(
        () => end(true),
        () => end(false),
      );
    });
  return (await Promise.all(Array.from({ length: count }, start))).filter(Boolean).length;
}
