// Projects outside the workspace that install the package from its tarball, as a user's would.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify, stripVTControlCharacters } from "node:util";

import { WEB } from "./support.js";

const PATIENCE_MS = 600_000;
const QUIET = { NEXT_TELEMETRY_DISABLED: "1", npm_config_update_notifier: "false" };

const scratch = realpathSync(mkdtempSync(join(tmpdir(), "tensorweft-")));
process.once("exit", () => rmSync(scratch, { recursive: true, force: true, maxRetries: 3 }));

/** A folder that is removed when the process ends. */
export function temporaryFolder() {
  return mkdtempSync(join(scratch, "project-"));
}

/** Resolves to what the command printed. */
export async function run(cwd, [command, ...args], env = {}) {
  const options = { cwd, env: { ...process.env, ...QUIET, ...env }, timeout: PATIENCE_MS };
  try {
    return (await promisify(execFile)(command, args, options)).stdout;
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}`, { cause: error });
  }
}

let packing;

/** Packs what is in dist/ now, once. Resolves to the tarball's path and the files in it. */
export function pack() {
  packing ??= (async () => {
    const folder = temporaryFolder();
    const printed = await run(WEB, ["npm", "pack", "--json", "--ignore-scripts", "--pack-destination", folder]);
    const [{ filename, files }] = Object.values(JSON.parse(printed));
    return { tarball: join(folder, filename), files: files.map(({ path }) => path) };
  })();
  return packing;
}

/** A new project of the files in `templates`, with the tarball and `packages` installed. */
export async function createProject(templates, packages = []) {
  const folder = temporaryFolder();
  const filter = (path) => !/[\\/](node_modules|dist)$/.test(path);
  for (const template of templates) cpSync(join(WEB, template), folder, { recursive: true, filter });
  const manifest = join(folder, "package.json");
  if (!existsSync(manifest)) writeFileSync(manifest, JSON.stringify({ private: true, type: "module" }));
  const flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"];
  await run(folder, ["npm", "install", ...flags, `tensorweft@file:${(await pack()).tarball}`, ...packages]);
  return folder;
}

/** Calls `use` with the first match of `pattern` in what a command prints, then ends it and all that it started. */
export async function withProcess(cwd, [command, ...args], { pattern, env = {} }, use) {
  const child = spawn(command, args, { cwd, env: { ...process.env, ...QUIET, ...env }, detached: true });
  const exited = once(child, "exit");
  const stop = () => {
    try {
      process.kill(-child.pid, "SIGKILL");
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  };
  // In a process group of its own, it would outlive a Ctrl-C.
  const interrupt = () => process.exit(1);
  process.once("exit", stop).once("SIGINT", interrupt).once("SIGTERM", interrupt);
  let printed = "";
  let timer;
  try {
    const match = await new Promise((resolve, reject) => {
      const fail = (how) => reject(new Error(`${command} ${how}, having printed:\n${printed}`));
      const read = (text) => {
        printed += text;
        const found = stripVTControlCharacters(printed).match(pattern);
        if (found) resolve(found[0]);
      };
      for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", read);
      child.on("error", reject).on("close", (code) => fail(`ended with ${code}`));
      timer = setTimeout(fail, PATIENCE_MS, "took too long");
    });
    return await use(match);
  } finally {
    clearTimeout(timer);
    process.off("exit", stop).off("SIGINT", interrupt).off("SIGTERM", interrupt);
    if (child.pid) stop();
    await exited;
  }
}

/** Calls `use` with the URL that a server announces. */
export function withServer(cwd, command, use, env) {
  return withProcess(cwd, command, { pattern: /http:\/\/127\.0\.0\.1:\d+(?=\D)/, env }, use);
}
