import { readFile, stat } from "node:fs/promises";
import { env } from "node:process";
import { setImmediate } from "node:timers";
import { pathToFileURL } from "node:url";

import { platform } from "./platform.js";

platform.entryUrl = import.meta.url;
platform.fileUrl = (path) => pathToFileURL(path);
platform.readFile = (url) => readFile(url);
platform.isFile = async (url) => (await stat(url).catch(() => undefined))?.isFile() ?? false;
platform.isFolder = async (url) => (await stat(url).catch(() => undefined))?.isDirectory() ?? false;
platform.environment = env;
platform.defer = setImmediate;

export * from "./index.js";
