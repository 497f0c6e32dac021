// The sizes that a model leaves open, and the shapes that follow from a choice of them.

import type { Port } from "tensorweft";
import type { ModelFacts } from "tensorweft/diagnostics";

import type { Shapes } from "./report.js";

interface OpenSize {
  usual: number;
  least: number;
}

/** Each open size with the value that `weft bench` assumes, so that results of the two can be compared. */
export function usualSizes({ inputs, usualShapes }: ModelFacts): Map<string, OpenSize> {
  const sizes = new Map<string, OpenSize>();
  inputs.forEach(({ shape = [] }, input) => {
    shape.forEach((size, axis) => {
      if (typeof size === "number" || sizes.has(size)) return;
      const usual = usualShapes[input]?.[axis] ?? 1;
      // Only a KV cache may be empty. With any other size at 0, nothing would be computed.
      sizes.set(size, { usual, least: Math.min(usual, 1) });
    });
  });
  return sizes;
}

/** `chosen` gives an open size by its name, or a whole shape such as `1x3x8` by that of an input that has none. */
export function shapesOf(inputs: readonly Port[], chosen: (name: string) => string): Shapes {
  const shapeOf = ({ name, shape }: Port): number[] =>
    shape?.map((size) => (typeof size === "number" ? size : Number(chosen(size)))) ??
    Array.from(chosen(name).match(/\d+/g) ?? [], Number);
  return Object.fromEntries(inputs.map((input) => [input.name, shapeOf(input)]));
}
