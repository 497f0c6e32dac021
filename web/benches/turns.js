// Runs in Node or in a page: times Tensorweft and onnxruntime-web in turns, on one model and the same inputs.

const WARM_UP_RUNS = 3;

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function timed(work) {
  const start = performance.now();
  const result = await work();
  return [performance.now() - start, result];
}

/** `inputs` are `{ dtype, shape, data }` by name. Each run starts and ends with its data in JavaScript. */
export async function takeTurns({ weft, ort }, bytes, inputs, { threads, runs }) {
  ort.env.wasm.numThreads = threads;
  const arrays = Object.entries(inputs).map(([name, { dtype, shape, data }]) => {
    return [name, dtype === "i64" ? BigInt64Array.from(data, BigInt) : Float32Array.from(data), shape];
  });
  const feed = (make) => Object.fromEntries(arrays.map(([name, data, shape]) => [name, make(data, shape)]));
  const [ownLoad, model] = await timed(() => weft.load(bytes, { device: "cpu" }));
  const [peerLoad, session] = await timed(() => ort.InferenceSession.create(bytes, { executionProviders: ["wasm"] }));
  const { name } = model.outputs[0];
  const runOwn = async () => {
    const outputs = await weft.scope(() => model.run(feed(weft.tensor)));
    return outputs[name].data().finally(outputs[Symbol.dispose]);
  };
  const runPeer = async () => (await session.run(feed((data, shape) => new ort.Tensor(data, shape))))[name].data;

  const turns = [];
  for (let turn = 0; turn < WARM_UP_RUNS + runs; turn++) turns.push([await timed(runOwn), await timed(runPeer)]);
  model.dispose();
  await session.release();
  const [[ownFirst], [peerFirst]] = turns[0];
  const [[, found], [, expected]] = turns.at(-1);
  const times = turns.slice(WARM_UP_RUNS).map(([[own], [peer]]) => ({ own, peer }));
  return {
    device: model.device.name,
    ownMs: median(times.map(({ own }) => own)),
    peerMs: median(times.map(({ peer }) => peer)),
    speed: median(times.map(({ own, peer }) => peer / own)),
    ownStartMs: ownLoad + ownFirst,
    peerStartMs: peerLoad + peerFirst,
    found: [...found],
    expected: [...expected],
  };
}
