// Starts Workers that share the module's memory, and lends them to its thread pool.

import type { Instance } from "./builds.js";

const STACK_BYTES = 1 << 20;
const PATIENCE_MS = 10_000;

// Text rather than a file, so that it needs nothing from a bundler and works from another origin. Kernels call no
// JavaScript, so these threads need no bindings.
const HELPER = `onmessage = ({ data: { module, memory } }) => {
  const imports = {};
  for (const { module: from, name, kind } of WebAssembly.Module.imports(module)) {
    (imports[from] ??= {})[name] = kind === "memory" ? memory : () => {};
  }
  const { exports } = new WebAssembly.Instance(module, imports);
  exports.__wbindgen_start(${STACK_BYTES});
  exports.enlist_thread();
  postMessage("enlisted");
  try {
    exports.serve_thread();
  } finally {
    exports.abandon_thread();
  }
};`;

/** Resolves to how many of `count` helpers started. */
export async function startHelpers({ module, memory }: Instance, count: number): Promise<number> {
  const script = URL.createObjectURL(new Blob([HELPER], { type: "text/javascript" }));
  const start = (): Promise<void> =>
    new Promise((resolve, reject) => {
      const worker = new Worker(script, { name: "tensorweft" });
      const giveUp = (): void => {
        clearTimeout(timer);
        worker.terminate();
        reject(new Error("the Worker did not start"));
      };
      const timer = setTimeout(giveUp, PATIENCE_MS);
      worker.onerror = giveUp;
      worker.onmessage = (): void => {
        clearTimeout(timer);
        resolve();
      };
      worker.postMessage({ module, memory });
    });
  const outcomes = await Promise.allSettled(Array.from({ length: count }, start));
  URL.revokeObjectURL(script);
  return outcomes.filter(({ status }) => status === "fulfilled").length;
}
