//! One text, a token at a time.

use std::fmt;

use tensorweft_compiler::Data;
use tensorweft_graph::{Error, Result};

use super::chooser::Chooser;
use super::speculation::Speculation;
use super::texts::Texts;
use super::{GenerateOptions, Shared, TokenGenerator};
use crate::{Tensor, tensor};

/// The tokens of one text. After an error there are no more, until it is resumed.
pub struct Tokens {
    texts: Texts,
    chooser: Chooser,
    speculation: Option<Speculation>,
    logits: Option<Data>,
    ended: bool,
    stop_token: Option<u32>,
}

impl TokenGenerator {
    /// The tokens that follow `prompt`. Each is computed when the iterator is asked for it.
    ///
    /// # Errors
    /// If the prompt is empty or past the model's context, if an option is out of range, or if the device cannot hold the KV cache.
    pub fn generate(&self, prompt: &[u32], options: &GenerateOptions) -> Result<Tokens> {
        let chooser = streaming_chooser(&self.shared, prompt, options)?;
        let speculation = Speculation::new(&self.shared, prompt, options, None)?;
        let texts = Texts::new(&self.shared, self.constants_for(1)?.cloned(), &[prompt], options.max_tokens)?;
        Ok(Tokens { texts, chooser, speculation, logits: None, ended: false, stop_token: None })
    }
}

fn streaming_chooser(shared: &Shared, prompt: &[u32], options: &GenerateOptions) -> Result<Chooser> {
    let chooser = Chooser::new(options)?;
    shared.ensure_fits(prompt)?;
    if options.beams > 1 {
        return Err(Error::invalid("beam search cannot give tokens as they come")
            .with_help("use one beam, or `generate_batch`"));
    }
    Ok(chooser)
}

#[cfg(not(target_family = "wasm"))]
impl Iterator for Tokens {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        pollster::block_on(self.next_async()).transpose()
    }
}

impl Tokens {
    /// The next token, or `None` at the end: what the iterator gives, without blocking.
    ///
    /// # Errors
    /// If the device fails, or the model refuses the text.
    pub async fn next_async(&mut self) -> Result<Option<u32>> {
        if std::mem::replace(&mut self.ended, true) || self.chooser.made == self.chooser.options.max_tokens {
            return Ok(None);
        }
        // So that the step gets the same buffer for its own.
        self.logits = None;
        let chosen = self.choose().await;
        let (tokens, logits) = chosen.map_err(|error| error.at(self.texts.shared.model.name()))?;
        self.logits = Some(logits);
        if self.chooser.options.stop_tokens.contains(&tokens[0]) {
            self.stop_token = Some(tokens[0]);
            return Ok(None);
        }
        self.texts.push(&tokens);
        self.ended = false;
        Ok(Some(tokens[0]))
    }

    async fn choose(&mut self) -> Result<(Vec<u32>, Data)> {
        let Self { texts, chooser, speculation, .. } = self;
        let Some(speculation) = speculation else { return chooser.choose(texts, &[Some(0)]).await };
        if let Some(logits) = speculation.logits(texts, chooser.options.max_tokens - chooser.made).await? {
            return Ok((chooser.choose_from(&logits, texts, &[Some(0)]).await?, Data::Host(logits)));
        }
        let (tokens, logits) = chooser.choose(texts, &[Some(0)]).await?;
        speculation.set_vocabulary(logits.shape()[0]);
        Ok((tokens, logits))
    }

    /// The model's logits for the latest token, in f32, before any option changed them. They stay on the device unless
    /// the tensor is read. `None` before the first token.
    pub fn logits(&self) -> Option<Tensor> {
        self.logits.clone().map(|logits| tensor::computed(logits, &self.texts.shared.device))
    }

    /// Starts again after another `prompt`, such as a whole chat with one more turn. As far as that begins like the text
    /// so far, the KV cache is kept, and only the rest is run.
    ///
    /// # Errors
    /// If the prompt is empty or an option is out of range. The text is then as it was.
    pub fn resume(&mut self, prompt: &[u32], options: &GenerateOptions) -> Result<()> {
        let chooser = streaming_chooser(&self.texts.shared, prompt, options)?;
        self.speculation = Speculation::new(&self.texts.shared, prompt, options, self.speculation.take())?;
        self.texts.replace(prompt, options.max_tokens)?;
        self.chooser = chooser;
        self.logits = None;
        self.ended = false;
        self.stop_token = None;
        Ok(())
    }

    /// [`Tokens::resume`] after the text so far, without its stop token, and then `tokens`.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn append(&mut self, tokens: &[u32], options: &GenerateOptions) -> Result<()> {
        self.resume(&[self.texts.text(0), tokens].concat(), options)
    }

    /// The stop token that ended the text, if one did.
    pub fn stop_token(&self) -> Option<u32> {
        self.stop_token
    }

    /// How many tokens of the text the KV cache holds.
    pub fn cached_tokens(&self) -> usize {
        if self.texts.shared.roles.has_kv_cache() { self.texts.seen } else { 0 }
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokens({} of at most {})", self.chooser.made, self.chooser.options.max_tokens)
    }
}
