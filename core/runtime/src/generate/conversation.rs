//! A generator that keeps the KV cache of its last text, for pipelines.

use std::sync::Mutex;

use tensorweft_graph::Result;

use super::{GenerateOptions, TokenGenerator, Tokens};
use crate::lock;

pub struct Conversation {
    pub generator: TokenGenerator,
    /// A chat's next turn starts from it. A call takes it for as long as it runs.
    latest: Mutex<Option<Tokens>>,
}

impl Conversation {
    pub fn new(generator: TokenGenerator) -> Self {
        Self { generator, latest: Mutex::default() }
    }

    /// The new tokens of each prompt, and the stop token if one was reached.
    pub async fn generate(&self, prompts: &[Vec<u32>], options: &GenerateOptions) -> Result<Vec<Vec<u32>>> {
        let ([prompt], 1) = (prompts, options.beams) else {
            let texts = self.generator.generate_batch_async(prompts, options).await?;
            return Ok(texts
                .into_iter()
                .map(|text| text.tokens.into_iter().chain(text.stop_token).collect())
                .collect());
        };
        let latest = lock(&self.latest).take();
        let mut text = match latest {
            Some(mut text) => text.resume(prompt, options).map(|()| text)?,
            None => self.generator.generate(prompt, options)?,
        };
        let mut tokens = Vec::new();
        while let Some(token) = text.next_async().await? {
            tokens.push(token);
        }
        tokens.extend(text.stop_token());
        // Freed after the lock is.
        let _replaced = lock(&self.latest).replace(text);
        Ok(vec![tokens])
    }
}
