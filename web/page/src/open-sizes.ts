// The sizes that a model leaves open, and the shapes that follow from a choice of them.

import type { Port } from "tensorweft";

import type { Shapes } from "./report.js";

const IMAGE_SIDE = 224;
const SEQUENCE_LENGTH = 128;

/** Each open size with the value that `weft bench` assumes, so that results of the two can be compared. */
export function usualSizes(inputs: readonly Port[]): Map<string, number> {
  const sizes = new Map<string, number>();
  for (const { shape = [] } of inputs) {
    shape.forEach((size, axis) => {
      if (typeof size === "number" || sizes.has(size)) return;
      sizes.set(size, axis === 0 || /batch/i.test(size) ? 1 : usualSize(shape, axis));
    });
  }
  return sizes;
}

/** Four axes are taken for images, and others for sequences. */
function usualSize(shape: readonly (number | string)[], axis: number): number {
  if (shape.length !== 4) return SEQUENCE_LENGTH;
  const channelsLast = shape[3] === 1 || shape[3] === 3;
  return axis === 1 && !channelsLast ? 3 : IMAGE_SIDE;
}

/** `chosen` gives an open size by its name, or a whole shape such as `1x3x8` by that of an input that has none. */
export function shapesOf(inputs: readonly Port[], chosen: (name: string) => string): Shapes {
  const shapeOf = ({ name, shape }: Port): number[] =>
    shape?.map((size) => (typeof size === "number" ? size : Number(chosen(size)))) ??
    Array.from(chosen(name).match(/\d+/g) ?? [], Number);
  return Object.fromEntries(inputs.map((input) => [input.name, shapeOf(input)]));
}
