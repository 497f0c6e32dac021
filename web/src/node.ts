import { readFile } from "node:fs/promises";
import { setImmediate } from "node:timers";
import { pathToFileURL } from "node:url";

import { platform } from "./platform.js";

platform.entryUrl = import.meta.url;
platform.fileUrl = (path) => pathToFileURL(path);
platform.readFile = (url) => readFile(url);
platform.defer = setImmediate;

export * from "./index.js";
