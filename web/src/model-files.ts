// Fetches the files of a model, as each names the next, and has them parsed.

import { forget, isCacheable, recall, store } from "./cache.js";
import { linkFamilies, linkRareOps } from "./chunks.js";
import type { Opened } from "./devices.js";
import { engine, free, guard } from "./engine.js";
import { invalid, TensorweftError } from "./errors.js";
import type { Checkpoint, Files, Parsed, Upload } from "./generated/relaxed.js";
import type { CheckpointUse, LoadOptions } from "./load.js";
import { nameOf, read, urlOf, type Chunks, type ModelSource, type Reading } from "./sources.js";
import { upload } from "./tasks.js";
import { asOnnx } from "./tensorflow.js";
import { abortable } from "./waking.js";

/** @internal The main file of a checkpoint of transformers, which has `config.json` beside it. */
export const CHECKPOINT_FILES = ["model.safetensors", "model.safetensors.index.json"];

/** What wasm's 4 GiB leave for weights. */
const MAX_CPU_BYTES = 3.75 * 2 ** 30;

interface Purpose {
  staysOutside: boolean;
  use: CheckpointUse;
  /** The device that is being opened for it. */
  opening: Promise<Opened>;
}

/** @internal */
export async function parse(source: ModelSource, options: LoadOptions & Reading, purpose: Purpose): Promise<Parsed> {
  const { staysOutside, use } = purpose;
  const { cache, signal } = options;
  const downloaded: [URL, Chunks][] = [];
  const recalled: URL[] = [];
  const bring = async (file: ModelSource): Promise<Chunks> => {
    const url = file instanceof Response ? undefined : urlOf(file);
    const kept = cache === true && isCacheable(url) ? await recall(url) : undefined;
    const init: RequestInit = cache === "reload" ? { cache: "reload" } : {};
    const chunks = await read(kept ? new File([kept], nameOf(file)) : file, options, init);
    if (file !== source) refuseWebPage(nameOf(file), chunks);
    if (cache && isCacheable(url)) {
      if (kept) recalled.push(url);
      else downloaded.push([url, [...chunks]]);
    }
    return chunks;
  };
  const beside = (path: string): Promise<Chunks> => bring(externalSource(source, path, options));
  const hand = async (chunks: Chunks): Promise<Upload> => {
    await abortable(engine(), signal);
    return upload(chunks, signal, staysOutside);
  };

  let files: Files | undefined;
  try {
    const content = await bring(source);
    const family = familyReader(source, content, options, use);
    if (family) await abortable(linkFamilies(), signal);
    const main = await hand(family ? content : await asOnnx(nameOf(source), content, options, beside));
    const opened = (files = guard((wasm) => new wasm.Files(nameOf(source), main)));
    if (!family && !guard(() => opened.has_only_common_ops())) await abortable(linkRareOps(), signal);
    for (let added = 0; ; added++) {
      const outcome = family ? family(opened) : guard(() => opened.parse() as Parsed | string);
      if (typeof outcome !== "string") {
        // Only now, so that an error page or half a file is never kept.
        for (const [url, chunks] of downloaded) await store(url, chunks);
        return outcome;
      }
      if (!family && added === 0) await checkRoom(nameOf(source), opened, options, purpose);
      const data = await hand(await beside(outcome));
      guard(() => opened.add(outcome, data));
    }
  } catch (error) {
    if (!(error instanceof TensorweftError && error.kind === "invalid-file" && recalled.length)) throw error;
  } finally {
    free(files);
  }
  // What was kept is damaged.
  await Promise.all(recalled.map(forget));
  return parse(source, { ...options, cache: "reload" }, purpose);
}

/** Refuses an ONNX model whose weights cannot fit, before they are downloaded. */
async function checkRoom(
  name: string,
  files: Files,
  { device, signal }: LoadOptions,
  { opening }: Purpose,
): Promise<void> {
  const [total = 0, largest = 0] = guard(() => files.weight_bytes());
  const { id, limits } = (await abortable(opening, signal)).info;
  const limit = limits.maxBufferSize ?? Infinity;
  const mebibytes = (bytes: number): string => `${Math.ceil(bytes / 2 ** 20)} MiB`;
  if (id === "webgpu" && largest <= limit) return;
  if (id === "webgpu" && (device ?? "auto") !== "auto") {
    const message = `${name} has a weight of ${mebibytes(largest)}, and this GPU's largest buffer is ${mebibytes(limit)}`;
    throw new TensorweftError("unsupported", message, 'use the device "cpu", or a quantised model');
  }
  if (total <= MAX_CPU_BYTES) return;
  const message = `${name} has ${mebibytes(total)} of weights, and wasm holds 4 GiB in all`;
  throw new TensorweftError("out-of-memory", message, "use WebGPU, or a quantised model");
}

/** For a GGUF file or a checkpoint: what gives its model, or the path of a file that it needs first. */
function familyReader(
  source: ModelSource,
  content: Chunks,
  { quantise, signature, inputs, outputs }: LoadOptions,
  { head, inspect }: CheckpointUse,
): ((files: Files) => Parsed | string) | undefined {
  const start = String.fromCharCode(...content.slice(0, 4).flatMap((chunk) => [...chunk.subarray(0, 4)]));
  const name = (urlOf(source)?.pathname ?? nameOf(source)).split("/").at(-1) ?? "";
  const isGguf = start.startsWith("GGUF");
  if (!isGguf && !CHECKPOINT_FILES.includes(name)) {
    if (quantise === undefined) return undefined;
    throw invalid(
      `${nameOf(source)} cannot be quantised`,
      "give safetensors or a float GGUF file, or leave out quantise",
    );
  }
  if (signature !== undefined || inputs?.length || outputs?.length)
    throw invalid(`${nameOf(source)} is in none of TensorFlow's formats`, "leave out signature, inputs and outputs");
  return (files) => {
    const opened = guard(
      (wasm) => wasm.Checkpoint.open(files, isGguf, name.endsWith(".json"), quantise) as Checkpoint | string,
    );
    if (typeof opened === "string") return opened;
    try {
      inspect?.(opened);
      return guard(() => opened.model(head));
    } finally {
      free(opened);
    }
  };
}

/** Any bytes pass for weights, and many servers answer for an absent file with their app's page. */
function refuseWebPage(file: string, chunks: Chunks): void {
  if (!/^\s*<(!doctype html|html)/i.test(new TextDecoder().decode(chunks[0]?.slice(0, 256)))) return;
  throw new TensorweftError("invalid-file", `${file} is a web page, not the model's weights`, "serve that file too");
}

function externalSource(model: ModelSource, path: string, { externalData = {} }: LoadOptions): ModelSource {
  const given = Object.entries(externalData).find(([name]) => name === path || `./${name}` === path);
  if (given) return given[1];
  const url = urlOf(model);
  // Escaped, so that the model can name only a file in its own folder. The query may hold the model's version.
  if (url?.pathname.startsWith("/"))
    return new URL(path.split("/").map(encodeURIComponent).join("/") + url.search, url);
  const help = `pass it as externalData: { ${JSON.stringify(path)}: source }`;
  throw new TensorweftError("io", `${nameOf(model)} keeps its weights in another file, ${path}`, help);
}
