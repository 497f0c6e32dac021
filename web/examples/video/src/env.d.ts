interface ImportMetaEnv {
  /** The model's URL or `hf:` name. */
  readonly VITE_MODEL?: string;
}

interface ImportMeta {
  readonly env: ImportMetaEnv;
}
