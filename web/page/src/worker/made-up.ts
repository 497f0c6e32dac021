// Seeded inputs for a model, by the rules of `weft bench`. Every runtime and device gets the same values.

import type { Port } from "tensorweft";

import { ARRAYS } from "../../../src/dtypes.js";
import type { HostTensor } from "../protocol.js";
import type { Shapes } from "../report.js";

const MAX_ELEMENTS = 2 ** 27;
export function madeUpInputs(inputs: readonly Port[], shapes: Shapes): HostTensor[] {
  const random = seededRandom();
  return inputs.map((input) => {
    const { name, dtype } = input;
    const shape = shapes[name] ?? [];
    const count = shape.reduce((product, size) => product * size, 1);
    if (count > MAX_ELEMENTS) {
      throw new Error(
        `input "${name}" would have ${count} elements, over the limit of ${MAX_ELEMENTS}; lower its sizes`,
      );
    }
    const valueAt = ruleFor(input, shape, random);
    const data = new ARRAYS[dtype](count);
    const isWide = dtype === "i64" || dtype === "u64";
    for (let at = 0; at < count; at++) data[at] = isWide ? BigInt(valueAt(at)) : valueAt(at);
    return { name, dtype, shape, data };
  });
}

function ruleFor({ name, dtype }: Port, shape: number[], random: () => number): (at: number) => number {
  if (/mask/i.test(name)) return () => 1;
  if (dtype.includes("f")) return () => random() * 2 - 1;
  if (/type/i.test(name)) return () => 0;
  if (/position/i.test(name)) return (at) => at % (shape.at(-1) ?? 1);
  // Ids of 0 and 1 index any table that has a choice at all.
  return () => Math.floor(random() * (dtype === "u8" ? 256 : 2));
}

/** From 0 to 1, by a linear congruential generator. */
function seededRandom(): () => number {
  let state = 1;
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}
