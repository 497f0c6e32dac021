/** What only Node can do. Its entry point fills this in, so that no bundler for the browser meets a Node module. */
export const platform: {
  /** Where the package was installed. */
  entryUrl?: string;
  fileUrl?: (path: string) => URL;
  readFile?: (url: URL) => Promise<Uint8Array<ArrayBuffer>>;
  /** Calls back in a later task. A message port would keep Node from exiting. */
  defer?: (callback: () => void) => void;
} = {};
