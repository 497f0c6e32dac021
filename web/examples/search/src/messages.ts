// What the page and the Worker say to each other.

import type { ModelDevice, Progress } from "tensorweft";

export interface Search {
  query: string;
  sentences: string[];
}

export interface Match {
  sentence: string;
  /** The cosine of the angle between the sentence's vector and the query's: 1 for the same meaning. */
  score: number;
  /** Whether the model read only the start of the sentence. */
  truncated: boolean;
}

export interface Ranking {
  /** The best first. */
  matches: Match[];
  queryTruncated: boolean;
}

export type Request = { type: "load"; folder: string } | ({ type: "search" } & Search);

export type Reply =
  | { type: "progress"; progress: Progress }
  | { type: "ready"; device: ModelDevice }
  | { type: "ranked"; ranking: Ranking; milliseconds: number }
  | { type: "failed"; message: string };
