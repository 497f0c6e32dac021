/** Runs the `layer` fixture. Each app imports the package in its own way, and passes in what it got. */
export async function runLayer({ load, tensor }, { source, input, options }) {
  const model = await load(source, options);
  const outputs = await model.run({ x: tensor(input.data, input.shape) });
  const read = async (output) => ({ shape: output.shape, data: [...(await output.data())] });
  return { device: model.device, outputs: await Promise.all(Object.values(outputs).map(read)) };
}

export function askWorker(worker, job) {
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data));
    worker.onerror = (event) => reject(new Error(event.message ?? "the Worker did not start"));
    worker.postMessage(job);
  });
}

export function answerPage(api) {
  self.onmessage = async ({ data: job }) => {
    self.postMessage(await runLayer(api, job).catch((error) => ({ error: String(error) })));
  };
}
