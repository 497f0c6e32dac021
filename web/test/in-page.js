// Runs in the page, or in Node: what tests do with the package over and over.

/** Case `number` of a fixture's `cases.json` on `model`, as plain arrays. */
export async function runCase({ tensor }, model, fixture, number) {
  const inputs = Object.entries(fixture.cases[number].inputs);
  const tensors = inputs.map(([name, { data, shape, dtype }]) => [name, tensor(data, shape, dtype)]);
  const outputs = await model.run(Object.fromEntries(tensors));
  const found = [];
  for (const output of Object.values(outputs)) found.push({ shape: output.shape, data: [...(await output.data())] });
  outputs[Symbol.dispose]();
  for (const [, input] of tensors) input.dispose();
  return found;
}

/** Loads a fixture from the test server, and runs all its cases. */
export async function runFixture(name, options) {
  const weft = await import("/dist/index.js");
  const fixture = await (await fetch(`/fixtures/${name}/cases.json`)).json();
  const model = await weft.load(`/fixtures/${name}/model.onnx`, options);
  const results = [];
  for (const number of fixture.cases.keys()) results.push(await runCase(weft, model, fixture, number));
  model.dispose();
  return { device: model.device, results };
}

/** What `promise` rejects with, in a form that leaves the page. */
export async function rejection(promise) {
  try {
    await promise;
  } catch (error) {
    return { isError: error instanceof Error, name: error.name, kind: error.kind, message: error.message };
  }
  throw new Error("it did not reject");
}

/** Loads a fixture's language model, and generates as many tokens as its case has. */
export async function generateFixture(name, options) {
  const { loadTokenGenerator } = await import("/dist/index.js");
  const { prompt, tokens } = await (await fetch(`/fixtures/${name}/cases.json`)).json();
  const generator = await loadTokenGenerator(`/fixtures/${name}/model.onnx`, options);
  const found = [];
  for await (const token of generator.generate(prompt, { maxTokens: tokens.length })) found.push(token);
  generator.dispose();
  return { device: generator.device.id, tokens: found };
}

/** Red, green and blue squares of 16 pixels, side by side. */
export function stripes() {
  const canvas = Object.assign(document.createElement("canvas"), { width: 48, height: 16 });
  const context = canvas.getContext("2d");
  const paint = () =>
    ["#f00", "#0f0", "#00f"].forEach((fillStyle, at) =>
      Object.assign(context, { fillStyle }).fillRect(16 * at, 0, 16, 16),
    );
  paint();
  const video = async () => {
    const element = Object.assign(document.createElement("video"), { muted: true, srcObject: canvas.captureStream() });
    // Each painting is a frame.
    setInterval(paint, 50);
    await element.play();
    return element;
  };
  return { canvas, data: context.getImageData(0, 0, 48, 16), video };
}

/** What a canvas shows, as RGBA. */
export function pixelsOf(canvas) {
  const context = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  context.drawImage(canvas, 0, 0);
  return [...context.getImageData(0, 0, canvas.width, canvas.height).data];
}

/** The longest time for which `work` kept other tasks waiting, in ms. */
export async function longestTask(work) {
  const { port1, port2 } = new MessageChannel();
  let [last, longest] = [performance.now(), 0];
  const tick = () => {
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
  };
  port1.onmessage = () => {
    tick();
    port2.postMessage(0);
  };
  port2.postMessage(0);
  await work();
  tick();
  port1.close();
  return longest;
}
