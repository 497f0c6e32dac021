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
}

export type Request = { type: "load"; model: string } | ({ type: "search" } & Search);

export type Reply =
  | { type: "progress"; progress: Progress }
  | { type: "ready"; device: ModelDevice }
  | { type: "ranked"; matches: Match[]; milliseconds: number }
  | { type: "failed"; message: string };
