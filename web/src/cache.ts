// Keeps downloaded models in the browser's Cache Storage, which takes files too large for its HTTP cache.

import { noMore } from "./checks.js";
import { causeOf } from "./errors.js";
import type { Chunks } from "./sources.js";

/** Each entry is a file as it was downloaded, under its URL. */
const NAME = "tensorweft-models-v1";

/** Deletes all that `load` has stored with its `cache` option. */
export async function clearCache(...extra: []): Promise<void> {
  noMore("clearCache", extra);
  if (typeof caches !== "undefined") await caches.delete(NAME);
}

/** @internal */
export function isCacheable(url: URL | undefined): url is URL {
  return url?.protocol === "https:" || url?.protocol === "http:";
}

/** @internal */
export async function recall(url: URL): Promise<Blob | undefined> {
  try {
    return await (await (await caches.open(NAME)).match(url))?.blob();
  } catch {
    // Storing then fails too, and says so.
    return undefined;
  }
}

/** @internal A model that cannot be stored is still of use. */
export async function store(url: URL, chunks: Chunks): Promise<void> {
  try {
    if (typeof caches === "undefined") throw new Error("only browsers have Cache Storage, on https: and localhost");
    await (await caches.open(NAME)).put(url, new Response(new Blob(chunks)));
  } catch (error) {
    console.warn(`tensorweft: ${url.pathname} was not cached: ${causeOf(error)}`);
  }
}

/** @internal */
export async function forget(url: URL): Promise<void> {
  await (await caches.open(NAME)).delete(url);
}
