// Reads files of reports, in every form that `weft bench --baseline` takes.

import { REPORT_VERSION, type Report } from "./report.js";

/** The page holds no more, so it can import whatever it exports. */
export const MAX_REPORTS = 10_000;
export const MAX_MEGABYTES = 64;
const MAX_DEPTH = 16;

type Rule = [wanted: string, holds: (value: unknown) => boolean];

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);
const isShape = (value: unknown): boolean => Array.isArray(value) && value.every(Number.isInteger);
const optional = ([wanted, holds]: Rule): Rule => [wanted, (value) => value == null || holds(value)];
const TEXT: Rule = ["text", (value) => typeof value === "string"];
const FLAG: Rule = ["true or false", (value) => typeof value === "boolean"];
const AMOUNT: Rule = ["a number of zero or more", (value) => Number.isFinite(value) && (value as number) >= 0];
const CHECK: Rule = [
  "{passed, error, tolerance}",
  (check) =>
    isObject(check) &&
    typeof check.passed === "boolean" &&
    ["number", "string"].includes(typeof check.error) &&
    typeof check.tolerance === "number" &&
    ["string", "undefined"].includes(typeof check.against),
];

const RULES: Record<Exclude<keyof Report, "version">, Rule> = {
  model: TEXT,
  input_shapes: ["shapes by name", (value) => isObject(value) && Object.values(value).every(isShape)],
  device: TEXT,
  device_name: TEXT,
  software: FLAG,
  median_ms: ["a positive number", (value) => Number.isFinite(value) && (value as number) > 0],
  model_fingerprint: optional(TEXT),
  threads: optional(AMOUNT),
  tf32: optional(FLAG),
  bf16: optional(FLAG),
  load_ms: optional(AMOUNT),
  first_run_ms: optional(AMOUNT),
  min_ms: optional(AMOUNT),
  runs: optional(AMOUNT),
  repeat: optional(AMOUNT),
  precision: optional(TEXT),
  gflops_per_s: optional(AMOUNT),
  gb_per_s: optional(AMOUNT),
  images_per_second: optional(AMOUNT),
  train: optional(FLAG),
  check: optional(CHECK),
  size: optional(AMOUNT),
  browser: optional(TEXT),
  runtime: optional(TEXT),
  runtime_version: optional(TEXT),
};

/** All of the file's reports, or an error that says what is wrong with it. */
export async function readReports(file: Blob): Promise<Report[]> {
  if (file.size > MAX_MEGABYTES * 2 ** 20) throw new Error(`it is over the limit of ${MAX_MEGABYTES} MiB`);
  const reports = documentsIn(decode(new Uint8Array(await file.arrayBuffer()))).flat();
  if (!reports.length) throw new Error("it holds no report");
  if (reports.length > MAX_REPORTS) throw new Error(`it holds ${reports.length} reports; the limit is ${MAX_REPORTS}`);
  return reports.map((report, at) => validated(report, `report ${at + 1}`));
}

/** Windows PowerShell's `>` writes UTF-16. The decoder drops a byte order mark. */
function decode(bytes: Uint8Array): string {
  const encoding = bytes[0] === 0xff ? "utf-16le" : bytes[0] === 0xfe ? "utf-16be" : "utf-8";
  return new TextDecoder(encoding).decode(bytes);
}

/** `>>` appends documents one to another, and `JSON.parse` takes only one. */
function documentsIn(text: string): unknown[] {
  const documents: unknown[] = [];
  let [start, depth, inString] = [0, 0, false];
  const parseUpTo = (end: number): void => {
    try {
      documents.push(JSON.parse(text.slice(start, end).trim()));
    } catch (cause) {
      throw new Error(`it is not JSON, or is cut off (${(cause as Error).message})`, { cause });
    }
    start = end;
  };
  for (const { 0: token, index } of text.matchAll(/\\.|["[\]{}]/g)) {
    if (token === '"') inString = !inString;
    else if (inString) continue;
    else if (token === "[" || token === "{") depth++;
    else if (--depth <= 0) parseUpTo(index + 1);
    if (depth > MAX_DEPTH) throw new Error("it is nested deeper than any report");
  }
  if (text.slice(start).trim()) parseUpTo(text.length);
  return documents;
}

export function validated(report: unknown, which: string): Report {
  if (!isObject(report) || report.version === undefined) throw new Error(`${which} has no "version"`);
  if (report.version !== REPORT_VERSION) {
    const found = JSON.stringify(report.version).slice(0, 40);
    throw new Error(`${which} is of version ${found}, and this page reads only version ${REPORT_VERSION}`);
  }
  for (const [key, [wanted, holds]] of Object.entries(RULES)) {
    if (!holds(report[key])) throw new Error(`"${key}" of ${which} must be ${wanted}`);
  }
  return report as unknown as Report;
}
