export const CLASSES = 3;

/** Within ±1. */
export type Point = [x: number, y: number];

/** Points on three interleaved arms, each with its arm's number. */
export function spirals(count: number): { points: Point[]; labels: number[] } {
  const labels = Array.from({ length: count }, (_, at) => at % CLASSES);
  const points = labels.map((label, at): Point => {
    const radius = 0.1 + (0.85 * at) / count;
    const angle = (2 * Math.PI * label) / CLASSES + 5 * radius + 0.3 * Math.sin(at * at);
    return [radius * Math.cos(angle), radius * Math.sin(angle)];
  });
  return { points, labels };
}

/** The centres of `side` by `side` squares, row by row. */
export function grid(side: number): Point[] {
  const centre = (at: number): number => (2 * at + 1) / side - 1;
  return Array.from({ length: side * side }, (_, at) => [centre(at % side), centre(Math.floor(at / side))]);
}
