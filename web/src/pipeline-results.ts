// What pipelines give.

/** Embeddings, in ordinary memory, with the members that transformers.js' tensors have for reading. */
export interface Features {
  /** Row by row. */
  readonly data: Float32Array;
  /** The size of each axis. */
  readonly dims: readonly number[];
  /** As nested arrays. */
  tolist(): unknown[];
}

/** A label, and how likely it is. */
export type Scored = { label: string; score: number };

/** A token or a group of tokens. Its place is counted in Unicode code points. */
export type Entity = {
  entity?: string;
  entity_group?: string;
  score: number;
  index?: number;
  word: string;
  start: number;
  end: number;
};

/** The result of one input, by task. */
export type PipelineResults = {
  "sentence-embedding": Features;
  "feature-extraction": Features;
  "text-classification": Scored[];
  "sentiment-analysis": Scored[];
  "token-classification": Entity[];
  ner: Entity[];
  "zero-shot-classification": { sequence: string; labels: string[]; scores: number[] };
  "fill-mask": { score: number; token: number; token_str: string; sequence: string }[];
  "text-generation": { generated_text: string | { role: string; content: string }[] }[];
  "text2text-generation": { generated_text: string }[];
  "image-classification": Scored[];
  "image-feature-extraction": Features;
  "zero-shot-image-classification": Scored[];
  "object-detection": (Scored & { box: { xmin: number; ymin: number; xmax: number; ymax: number } })[];
  "automatic-speech-recognition": {
    text: string;
    chunks?: { text: string; timestamp?: [number, number | null]; language?: string | null }[];
  };
};
