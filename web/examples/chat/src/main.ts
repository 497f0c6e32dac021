// A chat with a language model. Its runs pause often, so the page stays responsive without a Worker.

import { pipeline, type Pipeline } from "tensorweft";

import { keepForOffline } from "./offline.js";

const MODEL = import.meta.env.VITE_MODEL || "HuggingFaceTB/SmolLM2-135M-Instruct";
const MAX_NEW_TOKENS = 256;

const find = <T extends HTMLElement>(selector: string): T => document.querySelector<T>(selector)!;
const field = find<HTMLInputElement>("#message");
const [send, stop] = [find<HTMLButtonElement>("#send"), find<HTMLButtonElement>("#stop")];
const chat: { role: string; content: string }[] = [];

/** Text goes in as text, so that it is never read as markup. */
function show(role: string, text: string): HTMLElement {
  return find("#messages").appendChild(
    Object.assign(document.createElement("p"), { className: role, textContent: text }),
  );
}

function fail(error: unknown): void {
  find("#failure").textContent = error instanceof Error ? error.message : String(error);
}

async function answer(generate: Pipeline, question: string): Promise<void> {
  const asked = { role: "user", content: question };
  show("user", question);
  const reply = show("assistant", "");
  const controller = new AbortController();
  stop.onclick = () => controller.abort();
  [send.disabled, stop.disabled] = [true, false];
  fail("");
  try {
    // The KV cache still holds the earlier turns, so only the new one is read.
    await generate([...chat, asked], {
      max_new_tokens: MAX_NEW_TOKENS,
      signal: controller.signal,
      streamer: (piece) => reply.append(piece),
    });
  } catch (error) {
    if (!controller.signal.aborted) return fail(error);
  } finally {
    [send.disabled, stop.disabled] = [false, true];
  }
  chat.push(asked, { role: "assistant", content: reply.textContent });
}

async function start(): Promise<void> {
  await keepForOffline();
  const generate = await pipeline("text-generation", MODEL, {
    cache: true,
    onProgress: ({ loaded }) => (find("#status").textContent = `Loading the model: ${Math.round(loaded / 1e6)} MB`),
  });
  find("#status").textContent = `Running on ${generate.device.name}, because ${generate.device.reason}.`;
  send.disabled = false;
  find("form").onsubmit = (event) => {
    event.preventDefault();
    void answer(generate, field.value);
    field.value = "";
  };
}

start().catch(fail);
