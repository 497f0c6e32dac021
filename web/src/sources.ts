// Gets a file's bytes, from wherever the caller has it.

import { viewOf } from "./checks.js";
import { causeOf, invalid, shown, TensorweftError } from "./errors.js";
import { hubHeaders, isOnHub } from "./hub.js";
import { platform } from "./platform.js";

/** A URL, `hf:OWNER/REPO[@REVISION][/FILE]`, or in Node a path; a `File` or other `Blob`; a `Response` that has not been read; or bytes, which must be left alone until `load` settles. */
export type ModelSource = string | URL | ArrayBuffer | ArrayBufferView | Blob | Response;

/** How far the reading of a file has come. */
export interface Progress {
  /** The file that is being read: the model's, and then each of its external data. */
  readonly file: string;
  /** In bytes. */
  readonly loaded: number;
  /** `undefined` while the server has not said. */
  readonly total: number | undefined;
}

/** @internal */
export interface Reading {
  signal?: AbortSignal | undefined;
  onProgress?: ((progress: Progress) => void) | undefined;
  /** For the requests to one origin. */
  credentials?: { origin: string | undefined; headers: Headers } | undefined;
}

/** Wasm counts a file's bytes in 31 bits. */
const MAX_FILE_BYTES = 2 ** 31 - 1;

function checkSize(file: string, bytes: number | undefined): void {
  if (bytes === undefined || bytes <= MAX_FILE_BYTES) return;
  const message = `${file} has ${Math.ceil(bytes / 2 ** 20)} MiB, and a file must be under 2 GiB`;
  throw new TensorweftError("out-of-memory", message, "save the weights in several files, or use a quantised model");
}

function isResponse(source: unknown): source is Response {
  return Object.prototype.toString.call(source) === "[object Response]" || source instanceof Response;
}

/** @internal */
export type Chunks = Uint8Array<ArrayBuffer>[];

/** @internal */
export function resolveUrl(location: string | URL): URL {
  const text = String(location);
  // One letter and a colon is a Windows drive.
  if (platform.fileUrl && !/^[a-z][a-z\d+.-]+:/i.test(text)) return platform.fileUrl(text);
  try {
    return new URL(
      text,
      typeof document === "undefined" ? (globalThis as { location?: Location }).location?.href : document.baseURI,
    );
  } catch {
    throw invalid(`${shown(text)} is not a URL`, "give a whole URL, such as https://example.com/model.onnx");
  }
}

/** @internal */
export function urlOf(source: ModelSource): URL | undefined {
  if (isResponse(source)) return source.url ? new URL(source.url) : undefined;
  return typeof source === "string" || source instanceof URL ? resolveUrl(source) : undefined;
}

/** @internal For messages. A query may hold a token, and a data: URL holds the whole file. */
export function nameOf(source: ModelSource): string {
  const url = urlOf(source);
  if (url && url.protocol !== "data:") return url.protocol === "file:" ? url.pathname : url.origin + url.pathname;
  const { name } = Object(source) as { name?: unknown };
  return typeof name === "string" ? name : "the model";
}

/** @internal */
export async function read(source: ModelSource, reading: Reading, init: RequestInit = {}): Promise<Chunks> {
  const [url, file] = [urlOf(source), nameOf(source)];
  if (isResponse(source)) return received(source, file, reading);
  if (source instanceof Blob) return drain(source.stream(), file, source.size, reading);
  if (url && !(url.protocol === "file:" && platform.readFile)) return download(url, file, reading, init);
  if (url) checkSize(file, await platform.fileSize?.(url));
  const bytes = url ? await readFile(url, file) : bytesOf(source);
  reading.onProgress?.({ file, loaded: bytes.length, total: bytes.length });
  return [bytes];
}

function bytesOf(source: unknown): Uint8Array<ArrayBuffer> {
  if (ArrayBuffer.isView(source)) return viewOf(source.buffer, source.byteOffset, source.byteLength);
  if (/ArrayBuffer]$/.test(Object.prototype.toString.call(source))) return viewOf(source as ArrayBuffer);
  throw invalid(
    `a model cannot be loaded from ${shown(source)}`,
    "give a URL, an ArrayBuffer, a typed array, a File or a Response",
  );
}

async function readFile(url: URL, file: string): Promise<Uint8Array<ArrayBuffer>> {
  try {
    return (await platform.readFile?.(url)) ?? new Uint8Array();
  } catch (error) {
    throw new TensorweftError("io", `cannot read ${file}: ${causeOf(error)}`, "check the path", error);
  }
}

/** @internal An answer that is not a success is an error, unless its status is among those `allowed`. */
export async function request(url: URL, init: RequestInit, allowed: readonly number[] = []): Promise<Response> {
  const file = nameOf(url);
  const headers = new Headers(hubHeaders(url));
  new Headers(init.headers).forEach((value, name) => headers.set(name, value));
  const response = await fetch(url, { ...init, headers }).catch((error: unknown) => {
    init.signal?.throwIfAborted();
    const help = "check the URL and the connection; a server of another origin must allow this one by CORS";
    throw new TensorweftError("io", `cannot fetch ${file}: ${causeOf(error)}`, help, error);
  });
  if (response.ok || allowed.includes(response.status)) return response;
  throw refusal(response, file, isOnHub(url));
}

/** @internal */
export function initFor(url: URL, { signal, credentials }: Reading): RequestInit {
  return { signal: signal ?? null, ...(credentials?.origin === url.origin && { headers: credentials.headers }) };
}

function refusal(response: Response, file: string, isFromHub: boolean): TensorweftError {
  void response.body?.cancel().catch(() => undefined);
  const message = `cannot fetch ${file}: the server answered ${response.status} ${response.statusText}`.trim();
  const help = isFromHub
    ? "check the spelling; for a private or gated model, accept its terms and call configure({ hubToken })"
    : "check the URL, and that the server gives out this file";
  return new TensorweftError("io", message, help);
}

async function download(url: URL, file: string, reading: Reading, init: RequestInit): Promise<Chunks> {
  return received(await request(url, { ...init, ...initFor(url, reading) }), file, reading);
}

async function received(response: Response, file: string, reading: Reading): Promise<Chunks> {
  if (!response.ok) throw refusal(response, file, false);
  if (response.bodyUsed || response.body?.locked)
    throw invalid(`the answer for ${file} has been read`, "fetch it again");
  // The length of a compressed answer is not that of the file.
  const length = response.headers.has("content-encoding") ? 0 : Number(response.headers.get("content-length"));
  return response.body ? drain(response.body, file, length || undefined, reading) : [];
}

async function drain(
  stream: ReadableStream<Uint8Array<ArrayBuffer>>,
  file: string,
  expected: number | undefined,
  { signal, onProgress }: Reading,
): Promise<Chunks> {
  const [reader, chunks]: [ReadableStreamDefaultReader<Uint8Array<ArrayBuffer>>, Chunks] = [stream.getReader(), []];
  let loaded = 0;
  const cutOff = (error: unknown): never => {
    signal?.throwIfAborted();
    const message = `${file} was cut off after ${loaded}${expected ? ` of ${expected}` : ""} bytes: ${causeOf(error)}`;
    throw new TensorweftError("io", message, "check the connection, and load it again", error);
  };
  try {
    for (;;) {
      signal?.throwIfAborted();
      checkSize(file, Math.max(loaded, expected ?? 0));
      const { done, value } = await reader.read().catch(cutOff);
      if (done) break;
      chunks.push(value);
      loaded += value.length;
      onProgress?.({ file, loaded, total: expected !== undefined && loaded <= expected ? expected : undefined });
    }
  } finally {
    void reader.cancel().catch(() => undefined);
  }
  if (loaded !== expected) onProgress?.({ file, loaded, total: loaded });
  return chunks;
}
