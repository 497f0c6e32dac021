// Turns texts into unit vectors that lie close together when the texts mean the same.

import { pipeline, type ModelDevice, type Progress } from "tensorweft";

export interface Embedder {
  device: ModelDevice;
  embed(texts: string[]): Promise<Map<string, Float32Array>>;
}

export async function loadEmbedder(model: string, onProgress: (progress: Progress) => void): Promise<Embedder> {
  const extract = await pipeline("feature-extraction", model, { cache: true, onProgress });

  async function embed(texts: string[]): Promise<Map<string, Float32Array>> {
    if (texts.length === 0) return new Map();
    const { data } = await extract(texts, { pooling: "mean", normalize: true, truncation: true });
    const width = data.length / texts.length;
    return new Map(texts.map((text, row) => [text, data.slice(row * width, (row + 1) * width)]));
  }

  return { device: extract.device, embed };
}
