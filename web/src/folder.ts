// The files of a model's folder, which cannot be listed.

import { forget, isCacheable, recall, store } from "./cache.js";
import { TensorweftError } from "./errors.js";
import { platform } from "./platform.js";
import { initFor, nameOf, read, request, type Chunks, type Reading } from "./sources.js";

/** @internal */
export type Fetching = Reading & { cache?: boolean | "reload" | undefined };

/** @internal It keeps the folder's query, which may hold a version. */
export function inFolder(folder: URL, path: string): URL {
  return new URL(path.split("/").map(encodeURIComponent).join("/") + folder.search, folder);
}

/** In the cache, an empty entry says that there is no such file. */
async function exists(url: URL, fetching: Fetching): Promise<boolean> {
  const { cache } = fetching;
  if (url.protocol === "file:" && platform.fileSize) return (await platform.fileSize(url)) !== undefined;
  const kept = cache === true && isCacheable(url) ? await recall(url) : undefined;
  if (kept) return kept.size > 0;
  const response = await request(url, { method: "HEAD", ...initFor(url, fetching) }, [404]);
  // Many servers answer for an absent file with their app's page.
  const isThere = response.ok && !response.headers.get("content-type")?.startsWith("text/html");
  if (!isThere && cache && isCacheable(url)) await store(url, []);
  return isThere;
}

/** @internal The first of these models that the folder has. */
export async function firstModel(folder: URL, paths: readonly string[], fetching: Fetching): Promise<URL> {
  const urls = paths.map((path) => inFolder(folder, path));
  for (const url of urls) if (await exists(url, fetching)) return url;
  // The model may be there on the next try.
  if (fetching.cache) await Promise.allSettled(urls.map(forget));
  const help = "name a model that has an ONNX export or safetensors, or name its GGUF file";
  throw new TensorweftError("io", `${nameOf(folder)} has none of ${paths.join(", ")}`, help);
}

/** @internal `undefined` if there is no such file. */
export async function sideFile(url: URL, fetching: Fetching): Promise<Chunks | undefined> {
  if (!(await exists(url, fetching))) return undefined;
  const kept = fetching.cache === true && isCacheable(url) ? await recall(url) : undefined;
  const init: RequestInit = fetching.cache === "reload" ? { cache: "reload" } : {};
  const chunks = await read(kept ? new File([kept], nameOf(url)) : url, fetching, init);
  if (!kept && fetching.cache && isCacheable(url)) await store(url, chunks);
  return chunks;
}
