interface ImportMetaEnv {
  /** A name on the hub, or the URL of a folder or of a GGUF file. */
  readonly VITE_MODEL?: string;
}

interface ImportMeta {
  readonly env: ImportMetaEnv;
}
