// Passes what the visitor types to the Worker, and its replies to the view.

import type { Reply, Request } from "./messages.js";
import { keepForOffline } from "./offline.js";
import * as view from "./view.js";

const MODEL = import.meta.env.VITE_MODEL || "Xenova/all-MiniLM-L6-v2";

let worker: Worker;
// The Worker gets one request at a time, and whatever is typed meanwhile becomes a single search.
let busy = true;
let edited = false;

function start(): void {
  worker = new Worker(new URL("./worker.ts", import.meta.url), { type: "module" });
  worker.onmessage = ({ data }: MessageEvent<Reply>) => receive(data);
  worker.onerror = (event) => fail(event.message || "the Worker did not start");
  view.showStarting();
  edited = true;
  send({ type: "load", model: MODEL });
}

function send(request: Request): void {
  busy = true;
  worker.postMessage(request);
}

function receive(reply: Reply): void {
  if (reply.type === "progress") return view.showProgress(reply.progress);
  if (reply.type === "failed") return fail(reply.message);
  if (reply.type === "ready") view.showDevice(reply.device);
  else view.showRanking(reply.matches, reply.milliseconds);
  busy = false;
  if (edited) search();
}

function search(): void {
  edited = busy;
  if (busy) return;
  view.showSearching();
  send({ type: "search", ...view.readSearch() });
}

/** Ending the Worker frees the model, and a new one recovers even from a lost GPU. */
function fail(message: string): void {
  worker.terminate();
  busy = true;
  view.showError(message);
}

view.listen({ onEdit: search, onRetry: start });
await keepForOffline();
start();
