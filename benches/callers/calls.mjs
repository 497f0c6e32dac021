// Times calls of a model from Node, as interfaces.py asks: calls.mjs PACKAGE MODEL LENGTH STEP CALLS.
// It prints the nanoseconds of each call, and then the sum of the last output.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [folder, path, ...numbers] = process.argv.slice(2);
const [first, step, calls] = numbers.map(Number);
const { load, scope, tensor } = await import(pathToFileURL(`${folder}/node.js`));

const model = await load(readFileSync(path), { device: "cpu" });
const x = Float32Array.from({ length: first + step * (calls - 1) }, (_, at) => (at % 3) - 1);
const times = [];
let y;
for (let number = 0; number < calls; number++) {
  const length = first + step * number;
  const start = process.hrtime.bigint();
  const outputs = await scope(() => model.run({ x: tensor(x.subarray(0, length), [length]) }));
  y = await outputs.y.data();
  outputs[Symbol.dispose]();
  times.push(process.hrtime.bigint() - start);
}
console.log([...times, y.reduce((sum, value) => sum + value)].join("\n"));
