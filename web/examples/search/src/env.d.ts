interface ImportMetaEnv {
  /** The URL of a folder that holds onnx/model.onnx, tokenizer.json and tokenizer_config.json. */
  readonly VITE_MODEL_FOLDER?: string;
}

interface ImportMeta {
  readonly env: ImportMetaEnv;
}
