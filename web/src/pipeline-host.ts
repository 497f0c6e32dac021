// Fetches the files, and runs the model, that a pipeline asks for. web/tasks/src/host.rs has the questions.

import { linkDecoding } from "./chunks.js";
import { tensor } from "./create.js";
import type { DType } from "./dtypes.js";
import { free, guard } from "./engine.js";
import { invalid } from "./errors.js";
import { firstModel, inFolder, sideFile } from "./folder.js";
import type { Checkpoint, Decoder } from "./generated/relaxed.js";
import { CHECKPOINT_FILES } from "./model-files.js";
import { compiledModel, loadAs, ports, type CheckpointUse, type LoadOptions } from "./load.js";
import { withFilter } from "./logits-filters.js";
import type { Model, ModelDevice } from "./model.js";
import { slotOf, withTensors, type Slot } from "./slot.js";
import { read, type Chunks } from "./sources.js";
import { openDecoders, type Answer, type Blobs, type Send } from "./tasks-module.js";
import { perform } from "./tasks.js";
import type { Tensor } from "./tensor.js";
import { abortable, breathe } from "./waking.js";

interface Input {
  name: string;
  dtype: DType;
  shape: number[];
  floats?: number;
  integers?: number;
}

type Question =
  | { ask: "side file"; path: string }
  | { ask: "decode"; location?: string }
  | { ask: "network"; paths: string[]; head: string }
  | { ask: "decoder"; paths: string[]; encoders: string[] | null }
  | { ask: "run" | "encode"; inputs: Input[]; wanted: string[] }
  | { ask: "generate"; encoded: boolean; prompts: number[]; decoding: { beams: number | null }; filters: boolean };

type Reply = [json: unknown, blobs?: Blobs];

/** The side files that a GGUF file may hold. */
const IN_GGUF = [
  "config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "chat_template.jinja",
  "additional_chat_templates/tool_use.jinja",
];

/** @internal */
export type LogitsProcessor = (tokens: Uint32Array, logits: Float32Array) => void;

/** @internal What a call of text generation is told as it goes. */
export interface Hooks {
  processor?: LogitsProcessor | undefined;
  streamer?: ((piece: string) => void) | undefined;
}

/** @internal Where a pipeline's files are. */
export interface Place {
  folder: URL;
  /** The model, if one was named. */
  file: URL | undefined;
  /** The suffix of the ONNX files' names. */
  variant: string;
}

/** @internal */
export class PipelineHost {
  device: ModelDevice | undefined;
  #model: Model | undefined;
  #decoder: Decoder | undefined;
  /** The decoder with what the encoder gave last. */
  #encoded: Decoder | undefined;
  readonly #sideFiles = new Map<string, Chunks | undefined>();
  /** Whether those are all that the model has. */
  #hasOwnSideFiles = false;
  #hooks: Hooks = {};
  readonly #send: Send;
  readonly #place: Place;

  constructor(send: Send, place: Place) {
    this.#send = send;
    this.#place = place;
  }

  /** Carries a command out. Only one may be under way. */
  async execute(command: object, blobs: Blobs, options: LoadOptions, hooks: Hooks = {}): Promise<Answer> {
    this.#hooks = hooks;
    try {
      // A GGUF file comes first, since it holds the side files.
      if (!this.device && this.#isGguf()) await this.#loadDecoder([], null, options);
      for (let answer = this.#send(command, blobs); ;) {
        if ("done" in answer.json) return answer;
        await breathe();
        options.signal?.throwIfAborted();
        const [reply, parts] = await this.#reply(answer.json as Question, answer.blobs, options);
        answer = this.#send({ reply }, parts);
      }
    } finally {
      this.#sideFiles.clear();
      this.#setEncoded(undefined);
    }
  }

  dispose(): void {
    this.#model?.dispose();
    free(this.#decoder);
    this.#model = this.#decoder = undefined;
  }

  #isGguf(): boolean {
    return /\.gguf$/i.test(this.#place.file?.pathname ?? "");
  }

  #takeSideFiles(checkpoint: Checkpoint): void {
    this.#hasOwnSideFiles = guard(() => checkpoint.has_own_side_files());
    for (const path of IN_GGUF) {
      const content = guard(() => checkpoint.side_file(path) as Chunks[number] | undefined);
      if (content) this.#sideFiles.set(path, [content]);
    }
  }

  /** The first of these ONNX files, or else safetensors. Those alone can be quantised, and have no variants. */
  #find(paths: string[], options: LoadOptions): Promise<URL> {
    const { folder, file, variant } = this.#place;
    if (file) return Promise.resolve(file);
    return firstModel(folder, [...(options.quantise ? [] : paths), ...(variant ? [] : CHECKPOINT_FILES)], options);
  }

  #setEncoded(encoded: Decoder | undefined): void {
    free(this.#encoded);
    this.#encoded = encoded;
  }

  async #reply(question: Question, blobs: ArrayBuffer[], options: LoadOptions): Promise<Reply> {
    const { folder } = this.#place;
    const { signal } = options;
    switch (question.ask) {
      case "side file": {
        const { path } = question;
        if (!this.#sideFiles.has(path) && !this.#hasOwnSideFiles)
          this.#sideFiles.set(path, await sideFile(inFolder(folder, path), options));
        const chunks = this.#sideFiles.get(path);
        return chunks ? [0, [chunks]] : [null];
      }
      case "decode": {
        const { location } = question;
        const file = location === undefined ? [new Uint8Array(alive(blobs[0]))] : await read(location, { signal });
        // An instance for each file, since its memory would never shrink.
        const decoded = (await abortable(openDecoders(), signal))({ ...question, file: 0 }, [file]);
        return [decoded.json.done, decoded.blobs.map((blob) => [new Uint8Array(blob)])];
      }
      case "network": {
        if (this.#isGguf()) throw invalid("here a GGUF file serves only text-generation", "name the model's folder");
        const url = await this.#find(question.paths, options);
        const compile: Parameters<typeof loadAs<Model>>[3] = (...parts) => compiledModel(...parts, { signal });
        const model = (this.#model = await loadAs("pipeline", url, options, compile, { head: question.head }));
        this.device = model.device;
        return [{ inputs: model.inputs, outputs: model.outputs }];
      }
      case "decoder":
        if (this.#decoder && !question.encoders) return [{}];
        return [await this.#loadDecoder(question.paths, question.encoders, options)];
      case "run":
        return this.#run(question.inputs, blobs, question.wanted, signal);
      case "encode": {
        const decoder = alive(this.#decoder);
        const given = tensors(question.inputs, blobs);
        const slots = given.map(([name, each]): [string, Slot] => [name, slotOf(name, each)]);
        const encoding = perform<Decoder>((wasm) => withTensors(wasm, slots, (all) => decoder.encode(all)), signal);
        for (const [, each] of given) each.dispose();
        this.#setEncoded(await encoding);
        return [null];
      }
      case "generate": {
        const decoder = alive(question.encoded ? this.#encoded : this.#decoder);
        const { processor, streamer } = this.#hooks;
        if (streamer && question.decoding.beams) throw invalid("beams cannot be streamed", "set num_beams to 1");
        const stream = streamer && this.#streamTo(streamer);
        // The list ends with a mark.
        const promptLength = question.prompts.length - 1;
        const change = (row: number, tokens: Uint32Array, logits: Float32Array): void => {
          processor?.(tokens.slice(), logits);
          stream?.(tokens.subarray(promptLength));
          if (question.filters) this.#filter(row, tokens, logits);
        };
        const texts = await withFilter(change, (filter) => {
          const decoding = { ...question.decoding, filter: question.filters || processor || stream ? filter : null };
          return perform<Uint32Array[]>(() => decoder.generate(Uint32Array.from(question.prompts), decoding), signal);
        });
        stream?.(alive(texts[0]), true);
        return [texts.map((tokens) => [...tokens])];
      }
    }
  }

  /** Takes all new tokens so far, and passes on the text that they add. */
  #streamTo(streamer: (piece: string) => void): (tokens: Uint32Array, isLast?: boolean) => void {
    let given = 0;
    return (tokens, isLast = false) => {
      const text = this.#send({ detokenize: [...tokens] }, []).json.done as string;
      // A character may take several tokens.
      const whole = isLast ? text : text.replace(/\ufffd+$/, "");
      if (whole.length > given) streamer(whole.slice(given));
      given = Math.max(given, whole.length);
    };
  }

  #filter(row: number, tokens: Uint32Array, logits: Float32Array): void {
    const { blobs } = this.#send({ filter: row, tokens: [...tokens], logits: 0 }, [[logits]]);
    logits.set(new Float32Array(alive(blobs[0])));
  }

  async #loadDecoder(paths: string[], encoders: string[] | null, options: LoadOptions): Promise<object> {
    const { signal } = options;
    if (this.#place.file && encoders)
      throw invalid("the task needs an encoder and a decoder", "name their folder, and a dtype");
    const linking = linkDecoding();
    // If the files fail too, theirs is the error to show.
    linking.catch(() => undefined);
    const encoderUrl = encoders && (await this.#find(encoders, options));
    const isExport = encoderUrl?.pathname.endsWith(".onnx");
    const decoderUrl = encoderUrl && !isExport ? encoderUrl : await this.#find(paths, options);
    const use: CheckpointUse = { head: encoders ? "Seq2Seq" : "CausalLm", inspect: this.#takeSideFiles.bind(this) };
    const compile: Parameters<typeof loadAs<object>>[3] = async (decoder, handle, device) => {
      await abortable(linking, signal);
      this.device = device;
      if (!encoderUrl || !isExport) {
        this.#decoder = await perform((wasm) => wasm.Decoder.alone(decoder, handle), signal);
        return { inputs: guard(() => ports(decoder.inputs())).filter(({ name }) => !name.startsWith("decoder_")) };
      }
      return loadAs("pipeline", encoderUrl, options, async (encoder) => {
        this.#decoder = await perform((wasm) => wasm.Decoder.with_encoder(encoder, decoder, handle), signal);
        return { inputs: guard(() => ports(encoder.inputs())) };
      });
    };
    return loadAs("pipeline", decoderUrl, options, compile, use);
  }

  async #run(inputs: Input[], blobs: ArrayBuffer[], wanted: string[], signal: AbortSignal | undefined): Promise<Reply> {
    const given = tensors(inputs, blobs);
    const made: Disposable[] = given.map(([, each]) => each);
    try {
      const outputs = await alive(this.#model).run(Object.fromEntries(given), signal ? { signal } : {});
      made.push(outputs);
      const read: Blobs = [];
      for (const name of wanted) {
        const values: ArrayLike<number | bigint> = await alive(outputs[name]).data();
        read.push([values instanceof Float32Array ? values : Float32Array.from(values, Number)]);
      }
      return [wanted.map((name, floats) => ({ shape: outputs[name]?.shape, floats })), read];
    } finally {
      for (const each of made) each[Symbol.dispose]();
    }
  }
}

function tensors(inputs: Input[], blobs: ArrayBuffer[]): [string, Tensor][] {
  return inputs.map(({ name, dtype, shape, floats, integers }) => {
    const blob = alive(blobs[floats ?? integers ?? 0]);
    return [name, tensor(floats === undefined ? new BigInt64Array(blob) : new Float32Array(blob), shape, dtype)];
  });
}

function alive<T>(part: T | undefined): T {
  if (part === undefined) throw invalid("the pipeline has been disposed of", "make it again");
  return part;
}
