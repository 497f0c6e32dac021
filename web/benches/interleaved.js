// Runs in Node or in a page: times Tensorweft and onnxruntime-web in interleaved runs, on one model and the same inputs.

const WARM_UP_RUNS = 3;
const MOST_RUNS = 200;

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function timed(work) {
  const start = performance.now();
  const result = await work();
  return [performance.now() - start, result];
}

/** `inputs` are `{ dtype, shape, data }` by name. Each run starts and ends with its data in JavaScript. It times so many `runs`, or else at least one for so many `seconds`. */
export async function timeInterleaved({ weft, ort }, bytes, inputs, { threads, runs, seconds }) {
  ort.env.wasm.numThreads = threads;
  const arrays = Object.entries(inputs).map(([name, { dtype, shape, data }]) => {
    return [name, dtype === "i64" ? BigInt64Array.from(data, BigInt) : Float32Array.from(data), shape];
  });
  const feed = (make) => Object.fromEntries(arrays.map(([name, data, shape]) => [name, make(data, shape)]));
  const [weftLoad, model] = await timed(() => weft.load(bytes, { device: "cpu" }));
  const [peerLoad, session] = await timed(() => ort.InferenceSession.create(bytes, { executionProviders: ["wasm"] }));
  const { name } = model.outputs[0];
  const runWeft = async () => {
    const outputs = await weft.scope(() => model.run(feed(weft.tensor)));
    return outputs[name].data().finally(outputs[Symbol.dispose]);
  };
  const runPeer = async () => (await session.run(feed((data, shape) => new ort.Tensor(data, shape))))[name].data;

  const rounds = [];
  const goOn = async (most, mostSeconds) => {
    const [first, deadline] = [rounds.length, performance.now() + 1e3 * (mostSeconds ?? Infinity)];
    do rounds.push([await timed(runWeft), await timed(runPeer)]);
    while (rounds.length - first < most && performance.now() < deadline);
    return rounds.length;
  };
  const warmedUp = await goOn(seconds ? MOST_RUNS : WARM_UP_RUNS, seconds && seconds / 2);
  await goOn(runs ?? MOST_RUNS, seconds);
  model.dispose();
  await session.release();
  const [[weftFirst], [peerFirst]] = rounds[0];
  const [[, found], [, expected]] = rounds.at(-1);
  const times = rounds.slice(warmedUp).map(([[ours], [peer]]) => ({ ours, peer }));
  return {
    device: model.device.name,
    weftMs: median(times.map(({ ours }) => ours)),
    peerMs: median(times.map(({ peer }) => peer)),
    speed: median(times.map(({ ours, peer }) => peer / ours)),
    weftStartMs: weftLoad + weftFirst,
    peerStartMs: peerLoad + peerFirst,
    found: [...found],
    expected: [...expected],
  };
}
