interface ImportMetaEnv {
  /** A name on the hub, or the URL of a folder. */
  readonly VITE_MODEL?: string;
}

interface ImportMeta {
  readonly env: ImportMetaEnv;
}
