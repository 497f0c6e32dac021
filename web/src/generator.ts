import { noMore, number, settings, whole, wholes } from "./checks.js";
import { free, guard } from "./engine.js";
import { invalid } from "./errors.js";
import type { Generator as Handle } from "./generated/relaxed.js";
import type { ModelDevice } from "./model.js";
import { perform } from "./tasks.js";

const DEFAULT_MAX_TOKENS = 256;

/** By default the likeliest token is taken. A `temperature`, `topK`, `topP` or `minP` turns sampling on. */
export interface GenerateOptions {
  /** 256 by default. The KV cache is given room for them and the prompt at the start. */
  maxTokens?: number;
  /** Tokens that end the text, and are not part of it. */
  stopTokens?: readonly number[];
  /** What the logits are divided by. Zero takes the likeliest token. */
  temperature?: number;
  /** Samples among this many of the likeliest tokens. */
  topK?: number;
  /** Samples among the fewest of those whose probabilities add up to this. */
  topP?: number;
  /** Samples among those of them that are at least this share as likely as the likeliest. */
  minP?: number;
  /** Guesses up to this many tokens a step from the text so far. That is faster where it repeats, and changes no token. */
  promptLookup?: number;
  /** Makes sampling repeatable. */
  seed?: number;
  /** Ends the text with a rejection. */
  signal?: AbortSignal;
}

/** A language model on a device, from `loadTokenGenerator`. Each text has a KV cache of its own, which stays on the device. */
export class TokenGenerator implements Disposable {
  /** Where it runs, and why. */
  readonly device: ModelDevice;
  #handle: Handle | undefined;

  /** Generators come from `loadTokenGenerator`. */
  constructor(notPublic: never);
  /** @internal */
  constructor(handle: Handle, device: ModelDevice);
  constructor(handle: Handle, device?: ModelDevice) {
    if (!device) throw invalid("TokenGenerator has no public constructor", "use loadTokenGenerator(source)");
    this.#handle = handle;
    this.device = device;
    Object.freeze(this);
  }

  /** The token ids that follow `prompt`, each computed when it is asked for. Leaving the loop frees the KV cache. */
  async *generate(
    prompt: readonly number[] | Uint32Array | Int32Array,
    options: GenerateOptions = {},
    ...extra: []
  ): AsyncGenerator<number, void, undefined> {
    noMore("generate", extra);
    const known = [
      "maxTokens",
      "stopTokens",
      "temperature",
      "topK",
      "topP",
      "minP",
      "promptLookup",
      "seed",
      "signal",
    ] as const;
    const {
      maxTokens = DEFAULT_MAX_TOKENS,
      stopTokens = [],
      seed,
      signal,
      ...rest
    } = settings("generate", options, known);
    const [ids, stops] = [tokenIds("prompt", prompt), tokenIds("stopTokens", stopTokens)];
    const most = whole("maxTokens", maxTokens, 0);
    const sampling = [
      seed === undefined ? Math.floor(Math.random() * 2 ** 32) : whole("seed", seed, 0),
      rest.temperature === undefined ? undefined : number("temperature", rest.temperature),
      rest.topK === undefined ? undefined : whole("topK", rest.topK, 1),
      rest.topP === undefined ? undefined : number("topP", rest.topP),
      rest.minP === undefined ? undefined : number("minP", rest.minP),
      whole("promptLookup", rest.promptLookup ?? 0, 0),
    ] as const;
    const handle = this.#handle;
    if (!handle) throw invalid("the generator has been disposed of", "load it again");
    const tokens = guard((wasm) => handle.begin(ids, most, stops, new wasm.Sampling(...sampling)));
    try {
      for (;;) {
        const token = await perform<number | undefined>(() => tokens.step(), signal);
        if (token === undefined) return;
        yield token;
      }
    } finally {
      free(tokens);
    }
  }

  /** Frees the weights, once the texts that have begun are done. */
  dispose(...extra: []): void {
    noMore("dispose", extra);
    free(this.#handle);
    this.#handle = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

function tokenIds(what: string, ids: readonly number[] | Uint32Array | Int32Array): Uint32Array {
  return Uint32Array.from(wholes(what, ArrayBuffer.isView(ids) ? Array.from<number>(ids) : ids, 0));
}
