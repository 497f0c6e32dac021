// `npm run page`: builds the benchmark page and serves it.

import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

import { buildSite, serveSite } from "./site.js";

const FOLDER = fileURLToPath(new URL("dist", import.meta.url));
const USAGE = `Builds the benchmark page into web/page/dist, and serves it to this machine.

  --port N        the port; 8080 by default, and 0 for any that is free
  --no-isolation  leave out the COOP and COEP headers, as most static hosts do; wasm then has one thread
  --build-only    write the static files and stop`;

async function main() {
  const { values } = parseArgs({
    options: {
      port: { type: "string", default: "8080" },
      "no-isolation": { type: "boolean" },
      "build-only": { type: "boolean" },
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) return console.log(USAGE);
  const port = Number(values.port);
  if (!/^\d+$/.test(values.port) || port > 65535) throw new Error(`--port is "${values.port}"; give 0 to 65535`);
  await buildSite(FOLDER);
  if (values["build-only"]) return console.log(`The benchmark page is in ${FOLDER}`);
  const { url } = await serveSite(FOLDER, { port, isolated: !values["no-isolation"] });
  console.log(`The benchmark page is at ${url} (Ctrl-C stops it)`);
}

await main().catch((error) => {
  console.error(`error: ${error.message}`);
  if (error.code === "EADDRINUSE") console.error("  help: choose another port with --port");
  if (error.code?.startsWith("ERR_PARSE_ARGS")) console.error("  help: --help lists the flags");
  process.exitCode = 2;
});
