/** What only Node can do. Its entry point fills this in, so that no bundler for the browser meets a Node module. */
export const platform: {
  /** Where the package was installed. */
  entryUrl?: string;
  fileUrl?: (path: string) => URL;
  readFile?: (url: URL) => Promise<Uint8Array<ArrayBuffer>>;
  isFile?: (url: URL) => Promise<boolean>;
  isFolder?: (url: URL) => Promise<boolean>;
  environment?: Readonly<Record<string, string | undefined>>;
  /** Calls back in a later task. A message port would keep Node from exiting. */
  defer?: (callback: () => void) => void;
} = {};
