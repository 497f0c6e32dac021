// From a text, a picture or a recording to an answer.

import { noMore, record, settings } from "./checks.js";
import { invalid, shown } from "./errors.js";
import { hubUrl, isHubName } from "./hub.js";
import type { ImageSource } from "./image.js";
import { pixels } from "./pictures.js";
import type { LoadOptions } from "./load.js";
import type { ModelDevice } from "./model.js";
import { PipelineHost, type Place } from "./pipeline-host.js";
import type { PipelineResults } from "./pipeline-results.js";
import { platform } from "./platform.js";
import { nameOf, read, resolveUrl } from "./sources.js";
import { openTasks, type Blobs } from "./tasks-module.js";
import { abortable } from "./waking.js";

/** The suffixes of transformers.js' files. */
const VARIANTS = {
  fp32: "",
  fp16: "_fp16",
  q8: "_quantized",
  int8: "_int8",
  uint8: "_uint8",
  q4: "_q4",
  q4f16: "_q4f16",
};

/** How a pipeline's files are chosen and fetched, and where its model runs. */
export interface PipelineOptions extends Pick<LoadOptions, "device" | "onProgress" | "signal" | "cache" | "quantise"> {
  /** Which of a repository's ONNX files to take, by the names of transformers.js. It is `fp32` by default. */
  dtype?: "fp32" | "fp16" | "q8" | "int8" | "uint8" | "q4" | "q4f16";
}

/**
 * A text, a pair `{ text, text_pair }` or a chat's message. A picture: its URL, its file, or what a canvas can draw. A
 * recording: its URL, its file, an `AudioBuffer`, samples at the model's rate, or `{ raw, sampling_rate }`.
 */
export type PipelineInput =
  | string
  | URL
  | Blob
  | ArrayBuffer
  | Uint8Array
  | Float32Array
  | AudioBuffer
  | ImageSource
  | Readonly<Record<string, unknown>>;

/** The options of transformers' pipeline of the same name, and a signal that ends the call. */
export type CallOptions = Readonly<Record<string, unknown>> & {
  readonly signal?: AbortSignal;
  /** In text generation: it is given a text's tokens, and may change the logits for the next. */
  readonly logits_processor?: (tokens: Uint32Array, logits: Float32Array) => void;
  /** In generating one text, without beams: it is given each new piece as it comes, without special tokens or a clean-up of spaces. */
  readonly streamer?: (piece: string) => void;
};

/** A model with all that comes before and after it, from `pipeline`. Its calls run one after another. */
export interface Pipeline<Result = unknown> extends Disposable {
  /** The result of one input, or the results of a list. */
  <Found = Result>(
    inputs: PipelineInput | readonly (PipelineInput | readonly PipelineInput[])[],
    options?: CallOptions,
  ): Promise<Found>;
  /** The same for a zero-shot task. */
  <Found = Result>(
    inputs: PipelineInput | readonly PipelineInput[],
    labels: readonly string[],
    options?: CallOptions,
  ): Promise<Found>;
  /** What it does. */
  readonly task: string;
  /** Where its model runs, and why. */
  readonly device: ModelDevice;
  /** Frees the model, once the calls that have been made are done. */
  dispose(): void;
}

/**
 * Loads a model's ONNX export, or else its safetensors, with its tokenizer or processor, for a task. `model` is `OWNER/REPO[@REVISION]` on the
 * Hugging Face hub, with or without `hf:`; or the URL of a folder or of an ONNX or GGUF file, which if it is relative starts with
 * `/` or `./`. A call's type is that of one input's result, unless it is given another.
 */
export async function pipeline<Task extends keyof PipelineResults>(
  task: Task,
  model: string | URL,
  options: PipelineOptions = {},
  ...extra: []
): Promise<Pipeline<PipelineResults[Task]>> {
  noMore("pipeline", extra);
  const known = ["device", "onProgress", "signal", "cache", "dtype", "quantise"] as const;
  const { dtype = "fp32", ...loading } = settings("pipeline", options, known);
  if (!Object.hasOwn(VARIANTS, dtype)) {
    throw invalid(`dtype is ${shown(dtype)}`, `use one of ${Object.keys(VARIANTS).join(", ")}`);
  }
  const place = { ...(await placeOf(model)), variant: VARIANTS[dtype] };
  const host = new PipelineHost(await abortable(openTasks(), loading.signal), place);
  const command = { task, name: nameOf(place.folder), variant: place.variant };
  const opened = await host.execute(command, [], loading).catch((error: unknown) => {
    host.dispose();
    throw error;
  });

  let queue: Promise<unknown> = Promise.resolve();
  let isDisposed = false;
  const call = async (inputs: unknown, ...rest: unknown[]): Promise<unknown> => {
    const labels = Array.isArray(rest[0]) ? { candidate_labels: rest.shift() } : {};
    noMore("a pipeline", rest.slice(1));
    const {
      signal,
      logits_processor: processor,
      streamer,
      ...given
    } = record("the options", (rest[0] ?? {}) as CallOptions, "give an object");
    for (const [name, hook] of Object.entries({ logits_processor: processor, streamer })) {
      if (hook !== undefined && (typeof hook !== "function" || opened.json.done !== "text-generation"))
        throw invalid(`${name} is ${shown(hook)}`, "give a function, and only to text-generation");
    }
    if (streamer && (isSeveral(inputs) || (given.num_return_sequences ?? 1) !== 1))
      throw invalid(
        "several texts cannot be streamed at once",
        "give one prompt or one chat, and ask for one sequence",
      );
    if (isDisposed) throw invalid("the pipeline has been disposed of", "make it again");
    const blobs: Blobs = [];
    // Packed now, so that a canvas or a video may go on to its next frame.
    const packing = packed(inputs, blobs);
    packing.catch(() => undefined);
    const result = queue.then(async () => {
      const localTime = Date.now() / 1000 - new Date().getTimezoneOffset() * 60;
      const run = { inputs: await packing, options: { ...labels, ...given }, local_time: localTime };
      const answer = await host.execute(run, blobs, signal ? { signal } : {}, { processor, streamer });
      return unpacked(answer.json.done, answer.blobs);
    });
    queue = result.catch(() => undefined);
    return abortable(result, signal);
  };
  const dispose = (): void => {
    isDisposed = true;
    void queue.then(() => host.dispose());
  };
  const members = { task: opened.json.done, device: host.device, dispose, [Symbol.dispose]: dispose };
  return Object.freeze(Object.assign(call, members)) as Pipeline<PipelineResults[Task]>;
}

/** A list of messages is one chat. */
function isSeveral(prompts: unknown): boolean {
  return Array.isArray(prompts) && prompts.length > 1 && !("role" in Object(prompts[0]));
}

async function placeOf(model: unknown): Promise<Omit<Place, "variant">> {
  if (typeof model !== "string" && !(model instanceof URL)) {
    throw invalid(`the model is ${shown(model)}`, "give a name on the hub, or the URL of a folder");
  }
  const [, owner] = (typeof model === "string" && /^(\w[\w.-]*)\/[\w.-]+([@/].*)?$/.exec(model)) || [];
  const isOnHub = owner !== undefined && !(await platform.isFolder?.(resolveUrl(owner)));
  const url = new URL(isOnHub ? hubUrl(`hf:${String(model)}`) : isHubName(model) ? hubUrl(model) : resolveUrl(model));
  const folder = new URL(url);
  const isFile = /\.(onnx|gguf)$/i.test(url.pathname);
  // A folder named onnx has its side files in the one above.
  folder.pathname = isFile ? url.pathname.replace(/(\/onnx)?\/[^/]*$/, "/") : url.pathname.replace(/\/?$/, "/");
  return { folder, file: isFile ? url : undefined };
}

/** JSON, with what is binary put among `blobs`. Nothing is awaited before the last pixel has been read. */
async function packed(input: unknown, blobs: Blobs): Promise<unknown> {
  const attach = (pieces: Blobs[number]): number => blobs.push(pieces) - 1;
  if (typeof input === "string") return input.replace(/\p{Surrogate}/gu, "\ufffd");
  if (typeof input !== "object" || input === null) return input;
  if (input instanceof URL) return input.href;
  if (Array.isArray(input)) return Promise.all(input.map((item) => packed(item, blobs)));
  if (input instanceof Float32Array || input instanceof Float64Array)
    return { $floats: attach([Float32Array.from(input)]) };
  if (input instanceof Blob || input instanceof ArrayBuffer || input instanceof Uint8Array) {
    return { $bytes: attach(await read(input, {})) };
  }
  if ("getChannelData" in input) {
    const sound = input as AudioBuffer;
    const mono = new Float32Array(sound.length);
    for (let channel = 0; channel < sound.numberOfChannels; channel++) {
      sound
        .getChannelData(channel)
        .forEach((sample, at) => (mono[at] = (mono[at] ?? 0) + sample / sound.numberOfChannels));
    }
    return { raw: { $floats: attach([mono]) }, sampling_rate: sound.sampleRate };
  }
  if ("width" in input || "displayWidth" in input) {
    const { data, width, height } = pixels(input as ImageSource);
    return { $rgba: attach([data.slice()]), width, height };
  }
  if (ArrayBuffer.isView(input)) throw invalid(`an input is ${shown(input)}`, "give samples as a Float32Array");
  const entries = Object.entries(input).map(async ([key, item]) => [key, await packed(item, blobs)] as const);
  return Object.fromEntries(await Promise.all(entries));
}

function unpacked(result: unknown, blobs: ArrayBuffer[]): unknown {
  if (Array.isArray(result)) return result.map((item) => unpacked(item, blobs));
  const { $floats, shape: dims } = Object(result) as { $floats?: number; shape: number[] };
  const blob = $floats === undefined ? undefined : blobs[$floats];
  if (!blob) return result;
  const data = new Float32Array(blob);
  return { data, dims, tolist: () => nested(data, dims) };
}

function nested(data: Float32Array, [rows = 0, ...rest]: readonly number[]): unknown[] {
  if (!rest.length) return [...data];
  const each = data.length / rows;
  return Array.from({ length: rows }, (_, row) => nested(data.subarray(row * each, (row + 1) * each), rest));
}
