//! Reads a GGUF file, makes its side files, and generates a token.

use tensorweft_graph::{Bytes, Result};
use tensorweft_models::Pretrained;
use tensorweft_runtime::{GenerateOptions, generate};

use crate::budget;

pub fn gguf(input: &[u8]) {
    _ = run(&Bytes::new(input.to_vec()));
}

fn run(bytes: &Bytes) -> Result<()> {
    let pretrained = Pretrained::from_gguf("model-00001-of-00002.gguf", bytes, &|_| Ok(bytes.clone()))?;
    _ = ["config.json", "tokenizer.json", "tokenizer_config.json"].map(|name| pretrained.side_file(name));
    let pretrained = pretrained.quantised(4).unwrap_or(pretrained);
    let generator = budget::finish(generate::new(pretrained.model(pretrained.head())?, &budget::device()))?;
    let mut tokens = generator.generate(&[0, 1], &GenerateOptions::default().max_tokens(1))?;
    budget::finish(tokens.next_async()).map(drop)
}
