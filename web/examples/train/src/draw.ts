import type { Point } from "./spirals.js";

const COLOURS = ["#0072b2", "#e69f00", "#009e73"] as const;
const MARGIN = 60;

function cleared(canvas: HTMLCanvasElement): CanvasRenderingContext2D {
  const pen = canvas.getContext("2d") as CanvasRenderingContext2D;
  pen.reset();
  return pen;
}

export function drawLoss(canvas: HTMLCanvasElement, losses: readonly number[]): void {
  const [pen, side] = [cleared(canvas), canvas.width - 2 * MARGIN];
  const top = Math.ceil(2 * Math.max(1, ...losses)) / 2;
  const height = (loss: number): number => MARGIN + side * (1 - loss / top);
  pen.font = "20px system-ui, sans-serif";
  pen.textAlign = "right";
  pen.fillStyle = getComputedStyle(canvas).color;
  pen.fillText(`step ${losses.length}`, MARGIN + side, height(0) + 30);
  for (const level of [0, top / 3, (2 * top) / 3, top]) {
    pen.fillText(level.toFixed(1), MARGIN - 10, height(level) + 6);
    pen.fillRect(MARGIN, height(level), side, 0.3);
  }
  losses.forEach((loss, step) => pen.lineTo(MARGIN + (side * step) / Math.max(1, losses.length - 1), height(loss)));
  pen.strokeStyle = COLOURS[0];
  pen.lineWidth = 3;
  pen.lineJoin = "round";
  pen.stroke();
}

/** `classes` are those of a square grid. */
export function drawPlane(canvas: HTMLCanvasElement, classes: Int32Array, points: Point[], labels: number[]): void {
  const [pen, side] = [cleared(canvas), Math.sqrt(classes.length)];
  const [cell, half] = [canvas.width / side, canvas.width / 2];
  classes.forEach((label, at) => {
    pen.fillStyle = `${COLOURS[label]}44`;
    pen.fillRect((at % side) * cell, Math.floor(at / side) * cell, cell, cell);
  });
  points.forEach(([x, y], at) => {
    pen.fillStyle = COLOURS[labels[at] ?? 0] ?? "";
    pen.beginPath();
    pen.arc((x + 1) * half, (y + 1) * half, 5, 0, 2 * Math.PI);
    pen.fill();
  });
}
