// Opens apps/firefox in Firefox, and prints what the page reports. firefox.test.js starts it in a network namespace,
// where the server must be too, and ends it.
//
//   node firefox-visit.js FIREFOX PROFILE_FOLDER

import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { ISOLATED, serve, WEB } from "./support.js";

const PATIENCE_MS = 180_000;
const PREFERENCES = { "dom.webgpu.enabled": true, "gfx.webgpu.ignore-blocklist": true };

const [firefox, profile] = process.argv.slice(2);
const lines = Object.entries(PREFERENCES).map(([name, value]) => `user_pref("${name}", ${value});\n`);
writeFileSync(join(profile, "user.js"), lines.join(""));

const print = (report) => console.log(`report: ${report}`);
const fail = (error) => print(JSON.stringify({ error }));
const { url } = await serve({
  folders: { "/common": `${WEB}test/apps/common`, "/firefox": `${WEB}test/apps/firefox` },
  headers: ISOLATED,
  routes: {
    "/report": async (request, response) => {
      print(await text(request));
      response.end();
    },
  },
});
const args = ["--headless", "--no-remote", "--profile", profile, `${url}/firefox/index.html`];
spawn(firefox, args, { env: { ...process.env, HOME: profile }, stdio: "ignore" }).on("exit", (code) =>
  fail(`Firefox ended with ${code}`),
);
setTimeout(fail, PATIENCE_MS, "the page reported nothing");
