//! Several texts at once, each to its end.

use std::collections::BTreeMap;

use tensorweft_graph::{Error, Result};

use super::chooser::Chooser;
use super::texts::Texts;
use super::{GenerateOptions, TokenGenerator, beams};

/// What followed one prompt.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Generated {
    /// Without the prompt and the stop token.
    pub tokens: Vec<u32>,
    /// The one that ended the text, unless that reached `max_tokens`.
    pub stop_token: Option<u32>,
    /// From beam search: the log-probability of the text, over its length to the power of the length penalty.
    pub score: Option<f32>,
}

impl TokenGenerator {
    /// What follows each of `prompts`, in their order. They run as one batch where the model allows it; an ONNX file
    /// batches only prompts of equal length. With [`GenerateOptions::beams`] it is beam search.
    ///
    /// # Errors
    /// If a prompt is empty or an option is out of range, if the device fails, or if the model refuses a text.
    #[cfg(not(target_family = "wasm"))]
    pub fn generate_batch(&self, prompts: &[impl AsRef<[u32]>], options: &GenerateOptions) -> Result<Vec<Generated>> {
        pollster::block_on(self.generate_batch_async(prompts, options))
    }

    /// [`TokenGenerator::generate_batch`] without blocking.
    ///
    /// # Errors
    /// As for [`TokenGenerator::generate_batch`].
    pub async fn generate_batch_async(
        &self,
        prompts: &[impl AsRef<[u32]>],
        options: &GenerateOptions,
    ) -> Result<Vec<Generated>> {
        self.finish_all(&prompts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), options).await
    }

    async fn finish_all(&self, prompts: &[&[u32]], options: &GenerateOptions) -> Result<Vec<Generated>> {
        let shared = &self.shared;
        let name = shared.model.name();
        let mut chooser = Chooser::new(options)?;
        prompts.iter().try_for_each(|prompt| shared.ensure_fits(prompt))?;
        let constants = self.constants_for(prompts.len())?;
        if options.beams > 1 && !shared.roles.has_batch {
            return Err(Error::unsupported(format!(
                "{name} has a fixed batch size, so it cannot follow several beams"
            ))
            .with_help("use one beam, or export it with an open batch"));
        }
        let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (position, prompt) in prompts.iter().enumerate() {
            let group = match (shared.roles.has_batch, shared.takes_padding) {
                (false, _) => position,
                (true, false) => prompt.len(),
                (true, true) => 0,
            };
            groups.entry(group).or_default().push(position);
        }

        let mut results = vec![Generated::default(); prompts.len()];
        for group in groups.values() {
            let rows: Vec<usize> = group.iter().flat_map(|&position| vec![position; options.beams]).collect();
            let constants = match constants {
                Some(constants) => Some(constants.select(&rows, &shared.device).await?),
                None => None,
            };
            let row_prompts: Vec<&[u32]> = rows.iter().map(|&position| prompts[position]).collect();
            let mut texts = Texts::new(shared, constants, &row_prompts, options.max_tokens)?;
            chooser.made = 0;
            let finished = match options.beams {
                1 => finish(&mut texts, &mut chooser, group).await,
                _ => beams::search(&mut texts, &mut chooser, group).await,
            };
            for (&position, generated) in group.iter().zip(finished.map_err(|error| error.at(name))?) {
                results[position] = generated;
            }
        }
        Ok(results)
    }
}

/// A text that has ended stays in the batch until all have.
async fn finish(texts: &mut Texts, chooser: &mut Chooser, prompts: &[usize]) -> Result<Vec<Generated>> {
    let mut results = vec![Generated::default(); prompts.len()];
    let mut running: Vec<Option<usize>> = prompts.iter().copied().map(Some).collect();
    while chooser.made < chooser.options.max_tokens && running.iter().any(Option::is_some) {
        let (tokens, _) = chooser.choose(texts, &running).await?;
        for ((result, prompt), &token) in results.iter_mut().zip(&mut running).zip(&tokens) {
            if prompt.is_some() && chooser.options.stop_tokens.contains(&token) {
                result.stop_token = Some(token);
                *prompt = None;
            }
            result.tokens.extend(prompt.map(|_| token));
        }
        texts.push(&tokens);
    }
    Ok(results)
}
