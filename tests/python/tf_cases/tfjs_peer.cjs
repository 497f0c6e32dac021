// Runs a TF.js model on the inputs that stdin has, and writes results.json beside it. A layers model is first made.
// usage: node tfjs_peer.cjs NODE_MODULES FOLDER graph|vision|text:PACKING

const fs = require("node:fs");
const path = require("node:path");

const [modules, folder, task] = process.argv.slice(2);
const tf = require(path.join(modules, "@tensorflow/tfjs"));
const nn = tf.layers;
const SHARD_BYTES = 1001;

const BUILDERS = {
  vision: () =>
    tf.sequential({
      layers: [
        nn.conv2d({ name: "first", inputShape: [9, 10, 3], filters: 6, kernelSize: 3, strides: 2, padding: "same" }),
        nn.batchNormalization(),
        nn.leakyReLU({ alpha: 0.1 }),
        nn.separableConv2d({ filters: 4, kernelSize: 2, activation: "hardSigmoid" }),
        nn.upSampling2d({ size: [2, 2] }),
        nn.zeroPadding2d({ padding: [1, 2] }),
        nn.maxPooling2d({ poolSize: 3 }),
        nn.reshape({ targetShape: [24, 2] }),
        nn.flatten(),
        nn.dense({ units: 5, activation: "softmax" }),
      ],
    }),
  text: () => {
    const [ids, extra] = [
      tf.input({ shape: [6], dtype: "int32", name: "ids" }),
      tf.input({ shape: [4], name: "extra" }),
    ];
    const block = tf.sequential({ layers: [nn.dense({ inputShape: [4], units: 3 }), nn.batchNormalization()] });
    const steps = [
      nn.embedding({ inputDim: 20, outputDim: 8 }),
      nn.bidirectional({ layer: nn.lstm({ units: 5, returnSequences: true }), mergeMode: "concat" }),
      nn.timeDistributed({ layer: nn.dense({ units: 6 }) }),
      nn.layerNormalization(),
      nn.gru({ units: 4 }),
    ].reduce((x, layer) => layer.apply(x), ids);
    const joined = nn.concatenate().apply([steps, block.apply(extra)]);
    return tf.model({ inputs: [ids, extra], outputs: [nn.dense({ units: 2 }).apply(joined), steps] });
  },
};

function halfOf(value) {
  const bits = new Uint32Array(Float32Array.of(value).buffer)[0];
  const exponent = ((bits >>> 23) & 255) - 112;
  return ((bits >>> 16) & 0x8000) | (exponent > 0 ? (exponent << 10) | ((bits >>> 13) & 1023) : 0);
}

/** The bytes of one weight, and what the manifest says of them. */
function pack(values, dtype) {
  if (dtype === "float32") return [values, undefined];
  if (dtype === "float16") return [Uint16Array.from(values, halfOf), { dtype }];
  const [Quantised, min] = [dtype === "uint8" ? Uint8Array : Uint16Array, Math.min(...values)];
  const scale = (Math.max(...values) - min) / (256 ** Quantised.BYTES_PER_ELEMENT - 1);
  return [Quantised.from(values, (value) => Math.round((value - min) / scale)), { dtype, min, scale }];
}

async function write(model, packing) {
  // No weight keeps a first value that would hide its misuse.
  model.weights.forEach((weight, seed) => {
    const values = tf.randomNormal(weight.shape, 0, 0.5, "float32", seed + 1);
    weight.write(weight.name.includes("variance") ? values.abs().add(0.3) : values);
  });
  const save = async ({ modelTopology, weightSpecs, weightData, format }) => {
    const tensors = tf.io.decodeWeights(weightData, weightSpecs);
    const packed = weightSpecs.map(({ name }) => pack(tensors[name].dataSync(), packing));
    const bytes = Buffer.concat(packed.map(([view]) => Buffer.from(view.buffer, view.byteOffset, view.byteLength)));
    const paths = Array.from({ length: Math.ceil(bytes.length / SHARD_BYTES) }, (_, at) => `shard${at}.bin`);
    paths.forEach((name, at) => {
      fs.writeFileSync(path.join(folder, name), bytes.subarray(at * SHARD_BYTES, (at + 1) * SHARD_BYTES));
    });
    const weights = weightSpecs.map((spec, at) => ({ ...spec, quantization: packed[at][1] }));
    const json = { format, modelTopology, weightsManifest: [{ paths, weights }] };
    fs.writeFileSync(path.join(folder, "model.json"), JSON.stringify(json));
    return {};
  };
  await model.save(tf.io.withSaveHandler(save));
}

function stored() {
  const json = JSON.parse(fs.readFileSync(path.join(folder, "model.json")));
  const read = async (groups) => {
    const files = groups.flatMap(({ paths }) => paths.map((name) => fs.readFileSync(path.join(folder, name))));
    return [groups.flatMap(({ weights }) => weights), new Uint8Array(Buffer.concat(files)).buffer];
  };
  return { load: () => tf.io.getModelArtifactsForJSON(json, read) };
}

async function main() {
  tf.enableProdMode();
  const given = Object.values(JSON.parse(fs.readFileSync(0, "utf8")));
  const inputs = given.map(({ values, shape, integer }) => tf.tensor(values, shape, integer ? "int32" : "float32"));
  let names, outputs;
  if (task === "graph") {
    const model = await tf.loadGraphModel(stored());
    const ports = Object.entries(model.modelSignature.outputs);
    names = ports.map(([name]) => name.replace(/:0$/, ""));
    outputs = await model.executeAsync(
      inputs,
      ports.map(([, port]) => port.name),
    );
  } else {
    const [kind, packing = "float32"] = task.split(":");
    await write(BUILDERS[kind](), packing);
    const model = await tf.loadLayersModel(stored());
    [names, outputs] = [
      model instanceof tf.Sequential ? [model.layers.at(-1).name] : model.outputNames,
      model.predict(inputs),
    ];
  }
  const results = [outputs]
    .flat()
    .map((y, at) => [names[at], { dtype: y.dtype, shape: y.shape, values: [...y.dataSync()] }]);
  fs.writeFileSync(path.join(folder, "results.json"), JSON.stringify(Object.fromEntries(results)));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
