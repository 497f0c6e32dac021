// Numbers and shapes, for people.

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export function rounded(value: number): string {
  return value !== 0 && (value < 1e-4 || value >= 1e9) ? value.toExponential(1) : THREE_DIGITS.format(value);
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function shapeText(shape: readonly (number | string)[]): string {
  return shape.join("×") || "scalar";
}
