// The bar at the foot of the page: what is running, how far it is, what went wrong, and Cancel.

import type { Tasks } from "../protocol.js";
import { element, find } from "./dom.js";
import { counted } from "./format.js";
import { inWorker, TaskError } from "./in-worker.js";
import { chosenThreads } from "./settings.js";

export type Perform = <Name extends keyof Tasks>(
  task: Name,
  request: Tasks[Name]["request"],
) => Promise<Tasks[Name]["result"]>;

export interface Activity {
  label: string;
  isCancellable?: boolean;
  run(perform: Perform): Promise<void>;
}

const bar = find("#activity");
const status = find("#status");
const detail = find("#detail");
const progress = find<HTMLProgressElement>("#progress");
const cancel = find<HTMLButtonElement>("#cancel");
const problems = find("#problems");
const controls = find<HTMLFieldSetElement>("#controls");

let running: AbortController | undefined;

cancel.addEventListener("click", () => running?.abort());
addEventListener("keydown", ({ key }) => key === "Escape" && !cancel.hidden && running?.abort());
// So that whatever gets the focus is scrolled clear of the bar.
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);

export function announce(text: string): void {
  status.textContent = text;
}

export function clearProblems(): void {
  problems.replaceChildren();
}

export function showProblem(subject: string, error: unknown): void {
  const dismiss = element("button", { type: "button", class: "quiet" }, "Dismiss");
  const message = error instanceof Error ? error.message : String(error);
  const kind = error instanceof TaskError ? (error.kind ?? "") : "";
  const text = element("p", {}, element("strong", {}, `${subject}: `), message);
  const item = element("li", { "data-kind": kind }, text, dismiss);
  dismiss.addEventListener("click", () => item.remove());
  problems.append(item);
}

/** Runs the activities in turn, and then announces `summary`. One that fails does not stop the rest. */
export async function runActivities(activities: Activity[], summary: () => string): Promise<void> {
  if (running) return showProblem("Still running", "wait for it to finish, or cancel it");
  clearProblems();
  if (!activities.length) return showProblem("Nothing to run", "tick at least one box in each group");
  const { signal } = (running = new AbortController());
  const origin = document.activeElement;
  setBusy(true);
  cancel.hidden = activities.some(({ isCancellable }) => isCancellable === false);
  // The control that had the focus is now disabled. A second Enter would press Cancel, so the focus goes before it.
  if (controls.contains(origin)) status.focus({ preventScroll: true });
  let failures = 0;
  for (const [done, activity] of activities.entries()) {
    const tell = (fraction: number, doing: string): void => {
      progress.value = (done + fraction) / activities.length;
      detail.textContent = doing;
    };
    announce(activities.length > 1 ? `${activity.label} (${done + 1} of ${activities.length})` : activity.label);
    tell(0, "");
    try {
      await activity.run((task, request) => inWorker({ task, request, threads: chosenThreads() }, signal, tell));
    } catch (error) {
      if (signal.aborted) break;
      failures++;
      showProblem(activity.label, error);
    }
  }
  if (signal.aborted) announce("Cancelled.");
  else if (failures === activities.length) announce("That did not work.");
  else announce(failures ? `${summary()} ${counted(failures, "other")} could not run.` : summary());
  const hadFocus = document.activeElement === cancel || document.activeElement === status;
  running = undefined;
  setBusy(false);
  if (hadFocus && origin instanceof HTMLElement) origin.focus({ preventScroll: true });
}

function setBusy(busy: boolean): void {
  bar.dataset.state = busy ? "busy" : "idle";
  controls.disabled = busy;
  cancel.hidden = progress.hidden = detail.hidden = !busy;
}
