// The settings of a trainer, checked and handed to the module.

import type { Wasm } from "./builds.js";
import { noMore, number, settings, whole } from "./checks.js";
import type { DeviceChoice } from "./devices.js";
import { invalid, shown } from "./errors.js";
import type { Settings } from "./generated/relaxed.js";
import { callback } from "./tracing.js";
import { text } from "./layer.js";
import type { Tensor } from "./tensor.js";

const LOSSES = ["crossEntropy", "binaryCrossEntropy", "meanSquaredError", "meanAbsoluteError", "huber"] as const;
const RULES = ["adam", "adamw", "sgd"] as const;
const DECAYS = ["constant", "linear", "cosine", "stairs"] as const;
const TUNINGS = ["momentum", "epsilon", "weightDecay", "clipNorm", "clipValue"] as const;

/** The cross-entropies take logits. `ignoreLabel` and `classWeights` are PyTorch's. A function gives one number. */
export type Loss =
  | (typeof LOSSES)[number]
  | { name: "crossEntropy"; smoothing?: number; ignoreLabel?: number; classWeights?: readonly number[] }
  | { name: "binaryCrossEntropy"; ignoreLabel?: number; classWeights?: readonly [no: number, yes: number] }
  | { name: "huber"; delta: number }
  | ((output: Tensor, target: Tensor) => Tensor);

/** The learning rate at each step. */
export interface Schedule {
  /** The rate after any warm-up, from which it decays. */
  rate: number;
  /** `linear` and `cosine` reach zero in `steps`. `stairs` multiplies by `factor` after each so many. */
  decay?: (typeof DECAYS)[number];
  /** The length of the decay, or of one stair. */
  steps?: number;
  /** What each stair multiplies the rate by. */
  factor?: number;
  /** Steps before those, in which the rate rises. */
  warmUp?: number;
}

/** The rules and the defaults are those of `torch.optim`. */
export interface Optimizer {
  /** `adam` by default. */
  name?: (typeof RULES)[number];
  /** 0.001 by default. */
  rate?: number | Schedule;
  /** Of `sgd`; none by default. */
  momentum?: number;
  /** The decay of Adam's two moments; 0.9 and 0.999 by default. */
  betas?: readonly [number, number];
  /** Added to the root of Adam's second moment; 1e-8 by default. */
  epsilon?: number;
  /** None by default, but 0.01 for `adamw`. */
  weightDecay?: number;
  /** The largest joint norm of the gradients. */
  clipNorm?: number;
  /** The largest size of any of their elements. */
  clipValue?: number;
}

/** How a network is made and trained. */
export interface TrainerOptions {
  /** `crossEntropy` by default. For several outputs, a weight and a loss for each. */
  loss?: Loss | readonly (readonly [weight: number, loss: Loss])[];
  /** Adam by default. */
  optimizer?: Optimizer;
  /** `auto` by default. */
  device?: DeviceChoice;
  /** Decides the first weights, dropout and the order of the data. 0 by default. */
  seed?: number;
  /** Of matmuls and convs. With `f16` the loss is scaled. */
  precision?: "f32" | "f16" | "bf16";
  /** Only the weights whose names start with one of these learn. */
  only?: readonly string[];
  /** Those whose names start with one of these do not. */
  freeze?: readonly string[];
}

/** @internal */
export function oneOf<T extends string>(what: string, value: unknown, known: readonly T[]): T {
  if (!known.includes(value as T)) throw invalid(`${what} is ${shown(value)}`, `use one of ${known.join(", ")}`);
  return value as T;
}

function prefixes(what: string, given: readonly string[] = []): string[] {
  if (!Array.isArray(given))
    throw invalid(`${what} is ${shown(given)}`, "give an array of names, or of their beginnings");
  return given.map(text);
}

function addLoss(made: Settings, weight: number, loss: Loss): void {
  if (typeof loss === "function") {
    const formula = callback("the loss", (both) => loss(...(both as [Tensor, Tensor])));
    return made.add_custom_loss(weight, formula);
  }
  if (typeof loss !== "object") return made.add_loss(weight, oneOf("the loss", loss, LOSSES), loss === "huber" ? 1 : 0);
  if (loss.name === "huber")
    return made.add_loss(weight, loss.name, number("delta", settings("the loss", loss, ["name", "delta"]).delta));
  const name = oneOf("the loss's name", loss.name, ["crossEntropy", "binaryCrossEntropy", "huber"]);
  const known = ["name", "ignoreLabel", "classWeights", ...(name === "crossEntropy" ? ["smoothing"] : [])];
  const { smoothing = 0, ignoreLabel, classWeights } = settings<Record<string, unknown>>("the loss", loss, known);
  if (classWeights !== undefined && !Array.isArray(classWeights))
    throw invalid(`classWeights is ${shown(classWeights)}`, "give an array with a number for each class");
  made.add_loss(
    weight,
    name,
    number("smoothing", smoothing),
    ignoreLabel === undefined ? undefined : whole("ignoreLabel", ignoreLabel),
    classWeights && Float32Array.from(classWeights, (each, at) => number(`classWeights[${at}]`, each)),
  );
}

/** @internal */
export function settingsOf(
  wasm: Wasm,
  { loss = "crossEntropy", optimizer = {}, only, freeze }: TrainerOptions,
): Settings {
  const {
    name = "adam",
    rate = 1e-3,
    betas,
  } = settings("the optimizer", optimizer, ["name", "rate", "betas", ...TUNINGS]);
  const schedule: Schedule =
    typeof rate === "object"
      ? settings("the schedule", rate, ["rate", "decay", "steps", "factor", "warmUp"])
      : { rate };
  const decay = oneOf("decay", schedule.decay ?? "constant", DECAYS);
  if (decay === "constant" && schedule.steps !== undefined)
    throw invalid("a constant rate does not use steps", "give a decay, or leave steps out");
  if (decay !== "stairs" && schedule.factor !== undefined)
    throw invalid(`the decay "${decay}" does not use factor`, 'use "stairs", or leave factor out');
  if (betas) noMore("betas", Array.from(betas).slice(2), "give two numbers");
  const numbers = [
    number("rate", schedule.rate),
    decay === "constant" ? 0 : whole("steps", schedule.steps, 1),
    decay === "stairs" ? number("factor", schedule.factor) : 1,
    whole("warmUp", schedule.warmUp ?? 0, 0),
  ];
  const made = new wasm.Settings(oneOf("the optimizer", name, RULES), decay, Float64Array.from(numbers));
  for (const key of TUNINGS)
    if (optimizer[key] !== undefined) made.tune(key, Float64Array.of(number(key, optimizer[key])));
  if (betas) made.tune("betas", Float64Array.of(number("betas[0]", betas[0]), number("betas[1]", betas[1])));

  for (const term of (Array.isArray(loss) ? loss : [[1, loss]]) as unknown[]) {
    if (!Array.isArray(term) || term.length !== 2)
      throw invalid(`a term of the loss is ${shown(term)}`, "give [weight, loss] for each output");
    addLoss(made, number("the weight of a loss", term[0]), term[1] as Loss);
  }

  if (only) made.freeze("", true);
  for (const prefix of prefixes("only", only)) made.freeze(prefix, false);
  for (const prefix of prefixes("freeze", freeze)) made.freeze(prefix, true);
  return made;
}
