import { callable, noMore, record, settings, whole } from "./checks.js";
import { linkTraining } from "./chunks.js";
import { open } from "./devices.js";
import { free, guard } from "./engine.js";
import { invalid, shown } from "./errors.js";
import type {
  Data,
  Fit,
  Stream,
  Trainer as Handle,
  Task,
  Tensor as TensorHandle,
  Tensors,
} from "./generated/relaxed.js";
import { withLayer, type Layer } from "./layer.js";
import type { ModelDevice } from "./model.js";
import { slotOf, withTensors, type Slot } from "./slot.js";
import { perform, upload } from "./tasks.js";
import { adopt, type Tensor } from "./tensor.js";
import { slotsOf } from "./tracing.js";
import { oneOf, settingsOf, type TrainerOptions } from "./trainer-options.js";
import { breathe } from "./waking.js";

const DEFAULT_BATCH = 32;
const FIT_OPTIONS = ["epochs", "batch", "validation", "onStep", "onEpoch", "signal"] as const;

/** Means over some examples. */
export interface Metrics {
  /** The mean of the loss. */
  readonly loss: number;
  /** The share that was classed right, where the loss is a cross-entropy. */
  readonly accuracy: number | undefined;
}

/** The first axis of each tensor numbers the examples. */
export interface Examples {
  /** One for each input of the network. */
  inputs: readonly Tensor[];
  /** What the loss compares the output with; for several outputs, one for each. */
  targets: Tensor | readonly Tensor[];
}

/** One pass over the data. */
export interface Epoch {
  /** Counted from 1. */
  readonly number: number;
  /** The mean over its steps. */
  readonly training: Metrics;
  /** Of the validation examples after it, if there are any. */
  readonly validation: Metrics | undefined;
}

/** How `fit` trains. */
export interface FitOptions {
  /** The epochs to train, 1 by default. After `restore`, the checkpoint's count among them. */
  epochs?: number;
  /** 32 by default. For `fitBatches`, it is only the validation's. */
  batch?: number;
  /** Evaluated after each epoch. */
  validation?: Examples;
  /** Called after each step, and awaited. */
  onStep?: (metrics: Metrics) => void | Promise<void>;
  /** Called after each epoch, and awaited. */
  onEpoch?: (epoch: Epoch) => void | Promise<void>;
  /** Rejects the call after the step at hand. Another `fit` with the same `epochs` trains what is left of them. */
  signal?: AbortSignal;
}

type MetricsTuple = [loss: number, accuracy: number | undefined];

type EpochEvent = ["epoch", training: MetricsTuple, number: number, validation: MetricsTuple | undefined];

/** What the module's loop over epochs has done. */
type FitEvent = ["step", MetricsTuple] | EpochEvent | ["aborted" | "end"];

function epochOf([, training, number, validation]: EpochEvent): Epoch {
  return { number, training: metricsOf(training), validation: validation && metricsOf(validation) };
}

function metricsOf([loss, accuracy]: MetricsTuple): Metrics {
  return { loss, accuracy };
}

/** Makes the weights that `layer` needs for inputs like `examples`, which are batches and are not read. */
export async function createTrainer(
  layer: Layer,
  examples: readonly Tensor[],
  options: TrainerOptions = {},
  ...extra: []
): Promise<Trainer> {
  noMore("createTrainer", extra);
  const known = ["loss", "optimizer", "device", "seed", "precision", "only", "freeze"] as const;
  const { device = "auto", seed = 0, precision = "f32" } = settings("createTrainer", options, known);
  const slots = slotsOf("the examples", examples);
  const setup = [whole("seed", seed, 0), oneOf("precision", precision, ["f32", "f16", "bf16"])] as const;
  const [{ handle, info, reason }] = await Promise.all([open(device), linkTraining()]);
  const made = guard((wasm) =>
    withLayer(wasm, layer, (root) =>
      withTensors(wasm, slots, (all) => new wasm.Trainer(root, all, ...setup, handle, settingsOf(wasm, options))),
    ),
  );
  return new Trainer(made, { ...info, reason });
}

/** A network, its weights and its optimiser, on a device. Await each call before the next; only `predict` may overlap. */
export class Trainer implements Disposable {
  /** Where it trains, and why. */
  readonly device: ModelDevice;
  #handle: Handle | undefined;
  #isStopped = false;

  /** Trainers come from `createTrainer`. */
  constructor(notPublic: never);
  /** @internal */
  constructor(handle: Handle, device: ModelDevice);
  constructor(handle: Handle, device?: ModelDevice) {
    if (!device) throw invalid("Trainer has no public constructor", "use createTrainer(layer, examples)");
    this.#handle = handle;
    this.device = device;
    Object.freeze(this);
  }

  /** The steps that have been taken. */
  get steps(): number {
    return guard(() => this.#alive().counts()[0] as number);
  }

  /** The epochs that `fit` has finished. */
  get epochs(): number {
    return guard(() => this.#alive().counts()[1] as number);
  }

  /** Learns from one batch, and gives its metrics from before the update. If it rejects, the weights are unchanged. */
  async step(inputs: readonly Tensor[], targets: Examples["targets"], ...extra: []): Promise<Metrics> {
    noMore("step", extra);
    return metricsOf(await this.#perform(slotsOfBatch(inputs, targets), (handle, all) => handle.step(all)));
  }

  /** Trains in shuffled batches, and gives the epochs that it finished. The page draws between steps. */
  async fit(
    inputs: readonly Tensor[],
    targets: Examples["targets"],
    options: FitOptions = {},
    ...extra: []
  ): Promise<Epoch[]> {
    noMore("fit", extra);
    const { epochs, batch, validation, onStep, onEpoch, signal } = fitSettings("fit", options);
    this.#isStopped = false;
    const history: Epoch[] = [];
    const data = await this.#data(inputs, targets, batch);
    let fit: Fit | undefined;
    try {
      const heldOut = validation && (await this.#data(validation.inputs, validation.targets, batch));
      const begun = (fit = await perform<Fit>(() => this.#alive().begin_fit(data, heldOut, epochs, batch)));
      for (;;) {
        const event = await perform<FitEvent>(() =>
          this.#alive().advance(begun, signal?.aborted ?? false, this.#isStopped),
        );
        if (event[0] === "step") {
          await onStep?.(metricsOf(event[1]));
          await breathe();
        } else if (event[0] === "epoch") {
          const epoch = epochOf(event);
          history.push(epoch);
          await onEpoch?.(epoch);
        } else {
          if (event[0] === "aborted") signal?.throwIfAborted();
          return history;
        }
      }
    } finally {
      free(data);
      free(fit);
    }
  }

  /**
   * `fit` for data that need not fit in memory. `batches` is given the number of each epoch, and gives its batches, as
   * a generator does. An epoch that is resumed leaves out as many examples as it has had.
   */
  async fitBatches(
    batches: (epoch: number) => Iterable<Examples> | AsyncIterable<Examples>,
    options: FitOptions = {},
    ...extra: []
  ): Promise<Epoch[]> {
    noMore("fitBatches", extra);
    callable("fitBatches", batches);
    const { epochs, batch, validation, onStep, onEpoch, signal } = fitSettings("fitBatches", options);
    this.#isStopped = false;
    const isStopped = () => this.#isStopped;
    const history: Epoch[] = [];
    const heldOut = validation && (await this.#data(validation.inputs, validation.targets, batch));
    const [stream, lastEpoch] = await perform<[Stream, number]>(() =>
      this.#alive().begin_stream(heldOut, epochs, batch),
    );
    try {
      while (!isStopped() && this.epochs < lastEpoch) {
        for await (const examples of batches(this.epochs + 1)) {
          signal?.throwIfAborted();
          const { inputs, targets } = record("a batch", examples, "give { inputs, targets }");
          const metrics = await this.#perform<MetricsTuple | undefined>(slotsOfBatch(inputs, targets), (handle, all) =>
            handle.feed(stream, all),
          );
          if (metrics) await onStep?.(metricsOf(metrics));
          await breathe();
          if (isStopped()) break;
        }
        const epoch = epochOf(await perform<EpochEvent>(() => this.#alive().end_epoch(stream)));
        history.push(epoch);
        await onEpoch?.(epoch);
      }
      await perform(() => this.#alive().end_stream(stream));
      return history;
    } finally {
      free(stream);
    }
  }

  /** Has the running `fit` take no more steps. The epoch at hand ends as any does, and counts. */
  stop(...extra: []): void {
    noMore("stop", extra);
    this.#isStopped = true;
  }

  /** The metrics of all the examples, as the network is outside training. */
  async evaluate(
    inputs: readonly Tensor[],
    targets: Examples["targets"],
    options: { batch?: number } = {},
    ...extra: []
  ): Promise<Metrics> {
    noMore("evaluate", extra);
    const { batch = DEFAULT_BATCH } = settings("evaluate", options, ["batch"]);
    const data = await this.#data(inputs, targets, batch);
    try {
      return metricsOf(await perform(() => this.#alive().evaluate(data, batch)));
    } finally {
      free(data);
    }
  }

  /** The output for a batch, as the network is outside training; of several, the first. */
  predict(inputs: readonly Tensor[], ...extra: []): Tensor {
    noMore("predict", extra);
    const [first, ...others] = this.#predict(inputs);
    for (const other of others) free(other);
    return adopt(first as TensorHandle);
  }

  /** `predict`, followed by the outputs that `scope.output` adds. */
  predictAll(inputs: readonly Tensor[], ...extra: []): Tensor[] {
    noMore("predictAll", extra);
    return this.#predict(inputs).map((handle) => adopt(handle));
  }

  /** The weights and the layers' states by name, as they are now. */
  weights(...extra: []): Record<string, Tensor> {
    noMore("weights", extra);
    const named = guard(() => this.#alive().weights() as [string, TensorHandle][]);
    return Object.fromEntries(named.map(([name, handle]) => [name, adopt(handle)]));
  }

  /** Replaces every weight and state with the tensor of its name. Other names are ignored. */
  async loadWeights(weights: Readonly<Record<string, Tensor>>, ...extra: []): Promise<void> {
    noMore("loadWeights", extra);
    const named = Object.entries(record("the weights", weights, "give an object of tensors by name"));
    await this.#perform(
      named.map(([name, tensor]) => [name, slotOf(JSON.stringify(name), tensor)]),
      (handle, all) => handle.load_weights(all),
    );
  }

  /** The network with its weights, as an ONNX file. */
  async export(...extra: []): Promise<Uint8Array<ArrayBuffer>> {
    noMore("export", extra);
    return perform(() => this.#alive().to_onnx());
  }

  /** A checkpoint, which the Rust library reads too. */
  async save(...extra: []): Promise<Uint8Array<ArrayBuffer>> {
    noMore("save", extra);
    return perform(() => this.#alive().save());
  }

  /** Goes back to where `save` gave these bytes. */
  async restore(checkpoint: Uint8Array, ...extra: []): Promise<void> {
    noMore("restore", extra);
    if (!(checkpoint instanceof Uint8Array))
      throw invalid(`the checkpoint is ${shown(checkpoint)}`, "give a Uint8Array");
    const file = await upload([checkpoint], undefined);
    await perform(() => this.#alive().restore(file));
  }

  /** Frees the weights. Tensors that it gave stay valid. */
  dispose(...extra: []): void {
    noMore("dispose", extra);
    free(this.#handle);
    this.#handle = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #predict(inputs: readonly Tensor[]): TensorHandle[] {
    const slots = slotsOf("the inputs", inputs);
    return guard((wasm) => withTensors(wasm, slots, (all) => this.#alive().predict(all)));
  }

  #data(inputs: readonly Tensor[], targets: Examples["targets"], batch: number): Promise<Data> {
    return this.#perform(slotsOfBatch(inputs, targets), (handle, all) => handle.data(all, whole("batch", batch, 1)));
  }

  #perform<T>(slots: [string, Slot][], begin: (handle: Handle, all: Tensors) => Task): Promise<T> {
    return perform((wasm) => withTensors(wasm, slots, (all) => begin(this.#alive(), all)));
  }

  #alive(): Handle {
    if (!this.#handle) throw invalid("the trainer has been disposed of", "create another, and restore a checkpoint");
    return this.#handle;
  }
}

/** The module tells the targets by their name. */
function slotsOfBatch(inputs: readonly Tensor[], targets: Examples["targets"]): [string, Slot][] {
  const all = (Array.isArray(targets) ? targets : [targets]) as Tensor[];
  const named = all.map((target): [string, Slot] => ["target", slotOf("the targets", target)]);
  return [...slotsOf("the inputs", inputs), ...named];
}

function fitSettings(method: string, options: FitOptions): FitOptions & { epochs: number; batch: number } {
  const given = settings(method, options, FIT_OPTIONS);
  const { epochs = 1, batch = DEFAULT_BATCH, validation, onStep, onEpoch, signal } = given;
  whole("epochs", epochs, 0);
  return { epochs, batch, validation, onStep, onEpoch, signal };
}
