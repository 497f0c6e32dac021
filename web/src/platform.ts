/** What only a server can do. Its entry point fills this in, so that no bundler for the browser meets a Node module. */
export const platform: {
  /** Where a file of the package is, given where a bundler says that it is. */
  locate?: (name: string, bundled: () => URL) => URL;
  fileUrl?: (path: string) => URL;
  readFile?: (url: URL) => Promise<Uint8Array<ArrayBuffer>>;
  /** `undefined` if there is no such file. */
  fileSize?: (url: URL) => Promise<number | undefined>;
  isFolder?: (url: URL) => Promise<boolean>;
  environment?: Readonly<Record<string, string | undefined>>;
  /** Calls back in a later task. A message port would keep Node from exiting. */
  defer?: (callback: () => void) => void;
  cores?: number;
  /** Starts a thread that calls the function in `code` with `data` and a way to answer. It lets the process exit. */
  startThread?: (
    code: string,
    data: unknown,
    ports: MessagePort[],
    hear: (answer: unknown) => void,
    fail: () => void,
  ) => { terminate(): void };
} = {};
