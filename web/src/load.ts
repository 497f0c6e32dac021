// From a model's source to a `Model`.

import { forget, isCacheable, recall, store } from "./cache.js";
import { noMore, record, settings, whole } from "./checks.js";
import { linkDecoding, linkFamilies, linkTraining } from "./chunks.js";
import { checkChoice, open, type DeviceChoice } from "./devices.js";
import { engine, free, guard } from "./engine.js";
import { invalid, shown, TensorweftError } from "./errors.js";
import { firstModel } from "./folder.js";
import type { Checkpoint, Device, Files, Generator, Model as Handle, Parsed, Upload } from "./generated/simd.js";
import { TokenGenerator } from "./generator.js";
import { hubUrl, isHubName } from "./hub.js";
import { imported, numbered, type Layer } from "./layer.js";
import { Model, type ModelDevice, type Port } from "./model.js";
import { nameOf, read, urlOf, type Chunks, type ModelSource, type Progress } from "./sources.js";
import { perform, upload } from "./tasks.js";
import { asOnnx, checkPart } from "./tensorflow.js";
import { abortable } from "./waking.js";

/** How a model is fetched, and where it runs. */
export interface LoadOptions {
  /** `auto` by default. */
  device?: DeviceChoice;
  /** Called as each file is read. */
  onProgress?: (progress: Progress) => void;
  /** Rejects the call, and ends its downloads. */
  signal?: AbortSignal;
  /**
   * `true` keeps the files in the browser's storage, and later takes them from there without asking the server.
   * `reload` downloads them and replaces what was kept. By default only the HTTP cache applies.
   */
  cache?: boolean | "reload";
  /** The files that hold the model's weights, by the paths that it gives them. By default they are fetched from beside it. */
  externalData?: Readonly<Record<string, ModelSource>>;
  /** The signature of a SavedModel or a TFLite file. By default it is `serving_default`, or the only one. */
  signature?: string;
  /** Tensors of a frozen graph or a TF.js graph model that a run gives, as `node` or `node:1`. */
  inputs?: readonly string[];
  /** Those that it returns. By default they are the model's own, or else those that nothing reads. */
  outputs?: readonly string[];
  /** Rounds the weights of safetensors or of a float GGUF file to this many bits. */
  quantise?: 8 | 4;
}

/** @internal What a pipeline wants of a GGUF file or of safetensors. */
export interface CheckpointUse {
  head?: string;
  /** It is freed afterwards. */
  inspect?: (checkpoint: Checkpoint) => void;
}

/** @internal The main file of a checkpoint of transformers, which has `config.json` beside it. */
export const CHECKPOINT_FILES = ["model.safetensors", "model.safetensors.index.json"];

/** The options of every call that reads a model. */
const READING = [
  "onProgress",
  "signal",
  "cache",
  "externalData",
  "signature",
  "inputs",
  "outputs",
  "quantise",
] as const;

/**
 * Reads a model and compiles it for a device. The page goes on drawing meanwhile. The source is an ONNX, GGUF, TFLite or
 * Keras file, a frozen graph, a TF.js `model.json`, a SavedModel's `saved_model.pb`, or transformers' `model.safetensors`.
 * An index out of range is an error; with `zeroBadIndices` it gives zeros, as TensorFlow's gather does on a GPU.
 */
export async function load(
  source: ModelSource,
  options: LoadOptions & { zeroBadIndices?: boolean } = {},
  ...extra: []
): Promise<Model> {
  noMore("load", extra);
  const { zeroBadIndices = false, ...rest } = settings("load", options, ["device", ...READING, "zeroBadIndices"]);
  return loadAs("load", source, rest, (parsed, handle, device) => {
    return compiledModel(parsed, handle, device, zeroBadIndices, options.signal);
  });
}

/** @internal */
export async function compiledModel(
  parsed: Parsed,
  handle: Device,
  device: ModelDevice,
  zeroBadIndices: boolean,
  signal?: AbortSignal,
): Promise<Model> {
  const [inputs, outputs] = guard(() => [ports(parsed.inputs()), ports(parsed.outputs())] as const);
  const compiled = await perform<Handle>(() => parsed.compile(handle, zeroBadIndices), signal);
  return new Model(compiled, device, inputs, outputs);
}

/** @internal */
export async function deviceFor(model: Parsed, choice: DeviceChoice): Promise<[Device, ModelDevice]> {
  const { id, limits } = (await open(choice)).info;
  const mayStay = choice === "auto" && id === "webgpu";
  const objection = mayStay ? guard(() => model.objection_to_gpu(limits.maxBufferSize)) : undefined;
  const { handle, info, reason } = await open(choice, objection);
  return [handle, { ...info, reason }];
}

/** Like `load`, for a language model that takes `input_ids` and gives `logits`. */
export async function loadTokenGenerator(
  source: ModelSource,
  options: LoadOptions = {},
  ...extra: []
): Promise<TokenGenerator> {
  noMore("loadTokenGenerator", extra);
  const linking = linkDecoding();
  // If the files fail too, theirs is the error to show.
  linking.catch(() => undefined);
  return loadAs("loadTokenGenerator", source, options, async (parsed, handle, device) => {
    await abortable(linking, options.signal);
    return new TokenGenerator(await perform<Generator>(() => parsed.generator(handle), options.signal), device);
  });
}

/**
 * Reads a model as a layer, to train or to build on. Its float initialisers are its weights. With `logits`, a last
 * softmax or sigmoid is left out, so that a loss gets logits; `export` still writes it.
 */
export async function loadLayer(
  source: ModelSource,
  options: Omit<LoadOptions, "device"> & { logits?: boolean } = {},
  ...extra: []
): Promise<Layer> {
  noMore("loadLayer", extra);
  const { logits = false, ...rest } = settings("loadLayer", options, ["logits", ...READING]);
  return loadAs("loadLayer", source, { ...rest, device: "cpu" }, async (parsed) => {
    await linkTraining();
    const handle = guard((wasm) => wasm.AnyLayer.imported(parsed, logits));
    const layer = numbered((x, scope, owner) => scope.become(owner, handle, x));
    imported.set(layer, handle);
    return layer;
  });
}

/** @internal */
export async function loadAs<T>(
  call: string,
  source: ModelSource,
  options: LoadOptions,
  compile: (parsed: Parsed, handle: Device, device: ModelDevice) => Promise<T>,
  use: CheckpointUse = {},
): Promise<T> {
  const {
    device: choice = "auto",
    signal,
    cache = false,
    externalData = {},
  } = settings(call, options, ["device", ...READING]);
  record("externalData", externalData, "give an object of sources by path");
  checkChoice(choice);
  checkPart(options);
  if (options.quantise !== undefined) whole("quantise", options.quantise, 0);
  if (![true, false, "reload"].includes(cache))
    throw invalid(`cache is ${shown(cache)}`, 'use true, false or "reload"');
  signal?.throwIfAborted();

  // The runtime and the device start while the model downloads, and their failure ends the download.
  const failed = new AbortController();
  const opening = open(choice);
  opening.catch((error: unknown) => failed.abort(error));
  const passOn = (): void => failed.abort(signal?.reason);
  signal?.addEventListener("abort", passOn);
  // Training reads weights as they are, so a file outside wasm would be a second copy of them.
  const staysOutside = call !== "loadLayer";
  const reading = { ...options, signal: failed.signal };
  let parsed: Parsed | undefined;
  try {
    const model = (parsed = await parse(await fileOf(source, reading), reading, staysOutside, use));
    await abortable(opening, signal);
    // Opened again, now that the model is known, and in case the device was lost during a long download.
    return await compile(model, ...(await abortable(deviceFor(model, choice), signal)));
  } finally {
    signal?.removeEventListener("abort", passOn);
    free(parsed);
  }
}

/** @internal */
export function ports(described: unknown[]): Port[] {
  const port = ([name, dtype, shape, isSequence, isOptional]: [
    string,
    Port["dtype"],
    Port["shape"],
    boolean,
    boolean,
  ]): Port => Object.freeze({ name, dtype, shape: Object.freeze(shape), isSequence, isOptional });
  return (described as Parameters<typeof port>[0][]).map(port);
}

/** A repository on the hub stands for its main ONNX file, or else its safetensors. */
async function fileOf(source: ModelSource, options: LoadOptions): Promise<ModelSource> {
  if (!isHubName(source)) return source;
  const url = hubUrl(source);
  return url.pathname.endsWith("/")
    ? firstModel(url, ["model.onnx", "onnx/model.onnx", ...CHECKPOINT_FILES], options)
    : url;
}

async function parse(
  source: ModelSource,
  options: LoadOptions,
  staysOutside: boolean,
  use: CheckpointUse,
): Promise<Parsed> {
  const { cache, signal } = options;
  const downloaded: [URL, Chunks][] = [];
  const recalled: URL[] = [];
  const bring = async (file: ModelSource): Promise<Chunks> => {
    const url = urlOf(file);
    const kept = cache === true && isCacheable(url) ? await recall(url) : undefined;
    const init: RequestInit = cache === "reload" ? { cache: "reload" } : {};
    const chunks = await read(kept ? new File([kept], nameOf(file)) : file, options, init);
    if (file !== source) refuseWebPage(nameOf(file), chunks);
    if (cache && isCacheable(url)) {
      if (kept) recalled.push(url);
      else downloaded.push([url, chunks]);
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
    for (;;) {
      const outcome = family ? family(opened) : guard(() => opened.parse() as Parsed | string);
      if (typeof outcome !== "string") {
        // Only now, so that an error page or half a file is never kept.
        for (const [url, chunks] of downloaded) await store(url, chunks);
        return outcome;
      }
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
  return parse(source, { ...options, cache: "reload" }, staysOutside, use);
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
