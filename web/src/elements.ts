// What `data()` gives, as plain values.

import { PARTS, type DType, type Elements, type Item } from "./dtypes.js";

/** Arrays within arrays, one level for each axis. With no axes, it is the element itself. */
export type NestedArray<T> = T | NestedArray<T>[];

/** @internal */
export function nested(data: Elements[DType], dtype: DType, shape: readonly number[]): NestedArray<Item<DType>> {
  const sizes = PARTS[dtype] ? [...shape, 2] : shape;
  let next = 0;
  const from = (axis: number): NestedArray<Item<DType>> => {
    if (axis < sizes.length) return Array.from({ length: sizes[axis]! }, () => from(axis + 1));
    const element = data[next++]!;
    return dtype === "bool" ? element !== 0 : element;
  };
  return from(0);
}
