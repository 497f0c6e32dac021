//! The chain from a step's logits to its tokens: filters on the host, if any are due, and then the sampler.

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Result};

use super::GenerateOptions;
use super::filters::{Context, all_banned};
use super::sampler::{self, Sampler};
use super::texts::Texts;

pub(super) struct Chooser {
    pub(super) options: GenerateOptions,
    sampler: Sampler,
    /// How many tokens each text has been given.
    pub(super) made: usize,
}

impl Chooser {
    pub(super) fn new(options: &GenerateOptions) -> Result<Self> {
        Ok(Self { sampler: options.sampler()?, options: options.clone(), made: 0 })
    }

    /// The next token of each text, and the model's logits. `prompts` has the position in its batch of each text's prompt,
    /// or `None` if the text has ended.
    pub(super) async fn choose(&mut self, texts: &mut Texts, prompts: &[Option<usize>]) -> Result<(Vec<u32>, Data)> {
        let needs_host = self.options.filters.are_due(self.made) || self.sampler.has_min_p();
        let chosen = texts.advance(&mut self.sampler, !needs_host).await?;
        let logits = chosen[1].clone();
        if needs_host {
            return Ok((self.choose_from(&logits.read().await?, texts, prompts).await?, logits));
        }
        self.made += 1;
        Ok((sampler::read_tokens(&chosen).await?, logits))
    }

    /// The same on the host, given the logits.
    pub(super) async fn choose_from(
        &mut self,
        logits: &Array,
        texts: &Texts,
        prompts: &[Option<usize>],
    ) -> Result<Vec<u32>> {
        let mut filtered = logits.to_vec::<f32>()?;
        let vocabulary = filtered.len() / texts.count();
        for (row, (logits, prompt)) in filtered.chunks_mut(vocabulary.max(1)).zip(prompts).enumerate() {
            if let Some(prompt) = *prompt
                && self.options.filters.are_due(self.made)
                && !self.filter(prompt, texts.text(row), logits)?
            {
                return Err(all_banned(self.made));
            }
        }
        let settings = self.sampler.settings_for(&mut filtered, texts.count())?;
        let filtered = Data::Host(Array::from_vec(filtered, &[texts.count(), vocabulary])?);
        self.made += 1;
        sampler::read_tokens(&sampler::sample_from(filtered, settings, &texts.shared.host).await?).await
    }

    /// The logits for the next token of each text, one text after another, as the model gives them.
    pub(super) async fn logits(&mut self, texts: &mut Texts) -> Result<Vec<f32>> {
        texts.advance(&mut self.sampler, false).await?[1].read().await?.to_vec()
    }

    /// Gives whether any token is still allowed.
    pub(super) fn filter(&self, prompt: usize, text: &[u32], logits: &mut [f32]) -> Result<bool> {
        let context = Context { prompt, text, made: self.made, stop_tokens: &self.options.stop_tokens };
        self.options.filters.apply(&context, logits)
    }
}
