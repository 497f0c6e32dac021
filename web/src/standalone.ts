// The wasm modules that share nothing with the engine, and have plain exports.

import { fetchConfigured } from "./engine.js";

/** Gives what makes a new instance. The first call fetches the module, and so does the next after a fetch has failed. */
export function standalone<Exports>(name: string, url: () => URL): () => Promise<Exports> {
  let compiling: Promise<WebAssembly.Module> | undefined;
  return async () => {
    compiling ??= fetchConfigured(name, url);
    const module = await compiling.catch((error: unknown) => {
      compiling = undefined;
      throw error;
    });
    // A library may link wasm-bindgen, whose imports none of the exports reach.
    const imports: Record<string, WebAssembly.ModuleImports> = {};
    for (const entry of WebAssembly.Module.imports(module)) {
      (imports[entry.module] ??= {})[entry.name] = () => {
        throw new WebAssembly.RuntimeError(`${entry.name} was called`);
      };
    }
    return (await WebAssembly.instantiate(module, imports)).exports as Exports;
  };
}
