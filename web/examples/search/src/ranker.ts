// Orders sentences by how close they are in meaning to a query.

import { scope, tensor } from "tensorweft";

import type { Embedder } from "./embedder.js";
import type { Match, Search } from "./messages.js";

export class Ranker {
  readonly #embedder: Embedder;
  /** The texts of the last search, so that a keystroke costs one run of the model. */
  #known = new Map<string, Float32Array>();

  constructor(embedder: Embedder) {
    this.#embedder = embedder;
  }

  /** The best first. */
  async rank({ query, sentences }: Search): Promise<Match[]> {
    if (query === "" || sentences.length === 0) return [];
    const texts = [...new Set([query, ...sentences])];
    const fresh = await this.#embedder.embed(texts.filter((text) => !this.#known.has(text)));
    const embeddingOf = (text: string): Float32Array => (fresh.get(text) ?? this.#known.get(text))!;
    this.#known = new Map(texts.map((text) => [text, embeddingOf(text)]));

    const vector = embeddingOf(query);
    const matrix = new Float32Array(sentences.length * vector.length);
    sentences.forEach((sentence, row) => matrix.set(embeddingOf(sentence), row * vector.length));
    // The dot product of unit vectors is their cosine.
    const scores = await scope(() => tensor(matrix, [sentences.length, vector.length]).matmul(tensor(vector)).data());

    return sentences.map((sentence, row) => ({ sentence, score: scores[row]! })).sort((a, b) => b.score - a.score);
  }
}
