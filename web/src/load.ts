// From a model's source to a `Model`.

import { noMore, record, settings, whole } from "./checks.js";
import { linkDecoding, linkTraining } from "./chunks.js";
import { checkChoice, open, type DeviceChoice } from "./devices.js";
import { free, guard } from "./engine.js";
import { invalid, shown } from "./errors.js";
import { firstModel } from "./folder.js";
import type { Checkpoint, Device, Generator, Model as Handle, Parsed } from "./generated/relaxed.js";
import { TokenGenerator } from "./generator.js";
import { hubUrl, isHubName } from "./hub.js";
import { imported, numbered, type Layer } from "./layer.js";
import { CHECKPOINT_FILES, parse } from "./model-files.js";
import { Model, type ModelDevice, type Port } from "./model.js";
import { urlOf, type ModelSource, type Progress, type Reading } from "./sources.js";
import { perform } from "./tasks.js";
import { checkPart } from "./tensorflow.js";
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
  /** Sent with each request to the origin of the model, as for one that is gated. */
  headers?: HeadersInit;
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

/** The options of every call that reads a model. */
const READING = [
  "onProgress",
  "signal",
  "cache",
  "headers",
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
    return compiledModel(parsed, handle, device, { zeroBadIndices, signal: options.signal });
  });
}

interface Compiling {
  zeroBadIndices?: boolean;
  hasState?: boolean;
  signal?: AbortSignal | undefined;
}

/** @internal */
export async function compiledModel(
  parsed: Parsed,
  handle: Device,
  device: ModelDevice,
  { zeroBadIndices = false, hasState = false, signal }: Compiling,
): Promise<Model> {
  const [inputs, outputs] = guard(() => [ports(parsed.inputs()), ports(parsed.outputs())] as const);
  const compiled = await perform<Handle>(() => parsed.compile(handle, zeroBadIndices), signal);
  return new Model(compiled, device, inputs, outputs, hasState);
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
  const credentials = credentialsFor(source, options);
  signal?.throwIfAborted();

  // The runtime and the device start while the model downloads, and their failure ends the download.
  const failed = new AbortController();
  const opening = open(choice);
  opening.catch((error: unknown) => failed.abort(error));
  const passOn = (): void => failed.abort(signal?.reason);
  signal?.addEventListener("abort", passOn);
  // Training reads weights as they are, so a file outside wasm would be a second copy of them.
  const staysOutside = call !== "loadLayer";
  const reading = { ...options, signal: failed.signal, credentials };
  let parsed: Parsed | undefined;
  try {
    const model = (parsed = await parse(await fileOf(source, reading), reading, { staysOutside, use, opening }));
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
  const port = ([name, dtype, shape, isSequence, isOptional, vocabulary]: [
    string,
    Port["dtype"],
    Port["shape"],
    boolean,
    boolean,
    Port["vocabulary"],
  ]): Port =>
    Object.freeze({
      name,
      dtype,
      shape: Object.freeze(shape),
      isSequence,
      isOptional,
      ...(vocabulary && { vocabulary }),
    });
  return (described as Parameters<typeof port>[0][]).map(port);
}

function credentialsFor(source: ModelSource, { headers }: LoadOptions): Reading["credentials"] {
  if (!headers) return undefined;
  const origin = (isHubName(source) ? hubUrl(source) : urlOf(source))?.origin;
  try {
    return { origin, headers: new Headers(headers) };
  } catch {
    // The host's own message would show the value, which may be a secret.
    throw invalid("headers are not those of a request", "give an object of names and texts, with no line breaks");
  }
}

/** A repository on the hub stands for its main ONNX file, or else its safetensors. */
async function fileOf(source: ModelSource, options: LoadOptions): Promise<ModelSource> {
  if (!isHubName(source)) return source;
  const url = hubUrl(source);
  return url.pathname.endsWith("/")
    ? firstModel(url, ["model.onnx", "onnx/model.onnx", ...CHECKPOINT_FILES], options)
    : url;
}
