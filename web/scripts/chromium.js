// Starts the machine's own Chromium without a window.

import { existsSync } from "node:fs";

import { chromium } from "playwright-core";

const USUAL_PLACES = [
  "/usr/bin/chromium",
  "/usr/bin/chromium-browser",
  "/usr/bin/google-chrome",
  "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];
const NO_BACKGROUND_REQUESTS = [
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export function findChromium() {
  return process.env.WEFT_CHROMIUM || USUAL_PLACES.find(existsSync);
}

/** With `webgpu`, a machine that has no GPU gets a software adapter; without it, such a machine gets none. */
export function launchChromium({ webgpu = false, args = [] } = {}) {
  const executablePath = findChromium();
  if (!executablePath) throw new Error("there is no Chromium; install it, or name it in WEFT_CHROMIUM");
  const gpu = webgpu ? ["--enable-unsafe-webgpu"] : ["--disable-gpu"];
  return chromium.launch({ executablePath, args: [...NO_BACKGROUND_REQUESTS, ...gpu, ...args] });
}
