// The results in the browser's storage, so that a reload loses none. Each has an entry, so tabs do not overwrite each other.

import { validated } from "../report-file.js";
import type { Report } from "../report.js";

const STORE = "reports";

function settled<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = (): void => resolve(request.result);
    request.onerror = (): void => reject(request.error ?? new Error("the browser refused"));
  });
}

let opening: Promise<IDBDatabase> | undefined;

async function store(mode: IDBTransactionMode): Promise<IDBObjectStore> {
  if (!opening) {
    const request = indexedDB.open("tensorweft-benchmark");
    request.onupgradeneeded = (): void => void request.result.createObjectStore(STORE);
    opening = settled(request);
  }
  return (await opening).transaction(STORE, mode).objectStore(STORE);
}

/** In the order in which they came. */
export async function keptReports(): Promise<Report[]> {
  const entries = (await settled((await store("readonly")).getAll())) as { order: number; report: unknown }[];
  return entries.sort((a, b) => a.order - b.order).map(({ report }) => validated(report, "a kept result"));
}

/** Each is under its JSON. */
export async function keep(added: [string, Report][], removed: string[]): Promise<void> {
  const kept = await store("readwrite");
  const now = Date.now();
  added.forEach(([key, report], at) => kept.put({ order: now + at / added.length, report }, key));
  for (const key of removed) kept.delete(key);
  await new Promise((resolve, reject) => {
    kept.transaction.oncomplete = resolve;
    kept.transaction.onabort = (): void => reject(kept.transaction.error ?? new Error("the browser refused"));
  });
}
