// Names on the Hugging Face hub.

import { invalid, shown } from "./errors.js";
import { platform } from "./platform.js";

/** @internal What `configure` has been given. */
export const hubSettings: { url?: string; token?: string } = {};

function endpoint(): string {
  return (hubSettings.url ?? platform.environment?.HF_ENDPOINT ?? "https://huggingface.co").replace(/\/?$/, "/");
}

/** @internal */
export function isHubName(source: unknown): source is `hf:${string}` {
  return typeof source === "string" && source.startsWith("hf:");
}

/** @internal Of `hf:OWNER/REPO[@REVISION][/FILE]`. Without a file it is the repository's folder. */
export function hubUrl(name: string): URL {
  const [, repository, revision = "main", file = ""] =
    /^hf:([\w.-]+\/[\w.-]+)(?:@(refs\/[^/]+\/[^/]+|[^/]+))?(?:\/(.*))?$/.exec(name) ?? [];
  if (!repository || `${repository}/${revision}/${file}`.split("/").some((part) => part === "." || part === "..")) {
    throw invalid(`${shown(name)} is not the name of a model on the hub`, "write hf:OWNER/REPO[@REVISION][/FILE]");
  }
  const path = file.split("/").map(encodeURIComponent).join("/");
  return new URL(`${repository}/resolve/${revision.replaceAll("/", "%2F")}/${path}`, endpoint());
}

/** @internal */
export function isOnHub(url: URL): boolean {
  return url.href.startsWith(endpoint());
}

/** @internal The token goes to the hub alone; `fetch` drops it on a redirect to another origin. */
export function hubHeaders(url: URL): Record<string, string> {
  const token = hubSettings.token ?? platform.environment?.HF_TOKEN;
  return token && isOnHub(url) ? { authorization: `Bearer ${token}` } : {};
}
