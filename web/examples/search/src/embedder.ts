// Turns texts into unit vectors that lie close together when the texts mean the same.

import { Tokenizer } from "@huggingface/tokenizers";
import { load, scope, tensor, type Model, type ModelDevice, type Progress, type Tensor } from "tensorweft";

/** A long list is run in parts, to bound the memory that a run takes. */
const TOKENS_PER_BATCH = 256;

export interface Embedding {
  vector: Float32Array;
  truncated: boolean;
}

export interface Embedder {
  device: ModelDevice;
  embed(texts: string[]): Promise<Map<string, Embedding>>;
}

export async function loadEmbedder(folder: string, onProgress: (progress: Progress) => void): Promise<Embedder> {
  const [vocabulary, config] = await Promise.all([
    fetchJson<object>(new URL("tokenizer.json", folder)),
    fetchJson<{ model_max_length: number }>(new URL("tokenizer_config.json", folder)),
  ]);
  const tokenizer = new Tokenizer(vocabulary, config);
  const model = await load(new URL("onnx/model.onnx", folder), { cache: true, onProgress });

  function tokenize(text: string) {
    const { ids } = tokenizer.encode(text);
    const excess = ids.length - config.model_max_length;
    // The last token marks the end of the text, and must stay.
    return { text, ids: excess > 0 ? ids.toSpliced(-1 - excess, excess) : ids, truncated: excess > 0 };
  }

  async function embed(texts: string[]): Promise<Map<string, Embedding>> {
    // Texts of like length share a batch, so that little of it is padding.
    const waiting = texts.map(tokenize).sort((a, b) => b.ids.length - a.ids.length);
    const embeddings = new Map<string, Embedding>();
    while (waiting[0]) {
      const batch = waiting.splice(0, Math.ceil(TOKENS_PER_BATCH / waiting[0].ids.length));
      const rows = batch.map(({ ids }) => ids);
      const vectors = await encode(model, rows);
      const width = vectors.length / batch.length;
      batch.forEach(({ text, truncated }, row) => {
        embeddings.set(text, { vector: vectors.slice(row * width, (row + 1) * width), truncated });
      });
    }
    return embeddings;
  }

  return { device: model.device, embed };
}

/** One unit vector for each row of token ids, end to end. */
async function encode(model: Model, rows: number[][]): Promise<Float32Array> {
  const length = Math.max(...rows.map((row) => row.length));
  const padded = (row: number[]): number[] => Array.from({ length }, (_, at) => row[at] ?? 0);
  const ids = rows.map(padded);
  const mask = rows.map((row) => padded(row.map(() => 1)));
  const shape = [rows.length, length];

  // `scope` disposes of the tensors that are made within it; work that has begun keeps what it needs.
  const outputs = await scope(() =>
    model.run({
      input_ids: tensor(ids, shape, "i64"),
      attention_mask: tensor(mask, shape, "i64"),
      token_type_ids: tensor(new BigInt64Array(rows.length * length), shape),
    }),
  );
  try {
    const states = outputs.last_hidden_state;
    if (!states) throw new Error("the model has no output named last_hidden_state");
    return await scope(() => normalize(meanOfTokens(states.cast("f32"), tensor(mask))).data());
  } finally {
    outputs[Symbol.dispose]();
  }
}

/** From `[batch, tokens, width]` to `[batch, width]`, leaving out the padding. */
function meanOfTokens(states: Tensor<"f32">, mask: Tensor<"f32">): Tensor<"f32"> {
  const weights = mask.unsqueeze(-1);
  return states.mul(weights).sum(1).div(weights.sum(1));
}

function normalize(vectors: Tensor<"f32">): Tensor<"f32"> {
  return vectors.div(vectors.mul(vectors).sum(-1).sqrt().unsqueeze(-1));
}

async function fetchJson<T>(url: URL): Promise<T> {
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return (await response.json()) as T;
  } catch (cause) {
    throw new Error(`cannot fetch ${url.href}: ${(cause as Error).message}`, { cause });
  }
}
