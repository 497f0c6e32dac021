// The model runs here, so that typing stays smooth while it occupies the CPU.

import { loadEmbedder } from "./embedder.js";
import type { Reply, Request } from "./messages.js";
import { Ranker } from "./ranker.js";

let ranker: Ranker | undefined;

function reply(message: Reply): void {
  postMessage(message);
}

async function answer(request: Request): Promise<Reply> {
  if (request.type === "load") {
    const embedder = await loadEmbedder(request.model, (progress) => reply({ type: "progress", progress }));
    ranker = new Ranker(embedder);
    return { type: "ready", device: embedder.device };
  }
  if (!ranker) throw new Error("the model has not been loaded");
  const start = performance.now();
  const matches = await ranker.rank(request);
  return { type: "ranked", matches, milliseconds: performance.now() - start };
}

addEventListener("message", ({ data }: MessageEvent<Request>) => {
  answer(data).then(reply, (error: unknown) => {
    reply({ type: "failed", message: error instanceof Error ? error.message : String(error) });
  });
});
