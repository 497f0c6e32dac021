// Orders sentences by how close they are in meaning to a query.

import { scope, tensor } from "tensorweft";

import type { Embedder, Embedding } from "./embedder.js";
import type { Ranking, Search } from "./messages.js";

export class Ranker {
  readonly #embedder: Embedder;
  /** The texts of the last search, so that a keystroke costs one run of the model. */
  #known = new Map<string, Embedding>();

  constructor(embedder: Embedder) {
    this.#embedder = embedder;
  }

  async rank({ query, sentences }: Search): Promise<Ranking> {
    if (query === "" || sentences.length === 0) return { matches: [], queryTruncated: false };
    const texts = [...new Set([query, ...sentences])];
    const fresh = await this.#embedder.embed(texts.filter((text) => !this.#known.has(text)));
    const embeddingOf = (text: string): Embedding => (fresh.get(text) ?? this.#known.get(text))!;
    this.#known = new Map(texts.map((text) => [text, embeddingOf(text)]));

    const { vector, truncated: queryTruncated } = embeddingOf(query);
    const matrix = new Float32Array(sentences.length * vector.length);
    sentences.forEach((sentence, row) => matrix.set(embeddingOf(sentence).vector, row * vector.length));
    // The dot product of unit vectors is their cosine.
    const scores = await scope(() => tensor(matrix, [sentences.length, vector.length]).matmul(tensor(vector)).data());

    const matches = sentences.map((sentence, row) => {
      return { sentence, score: scores[row]!, truncated: embeddingOf(sentence).truncated };
    });
    return { matches: matches.sort((a, b) => b.score - a.score), queryTruncated };
  }
}
