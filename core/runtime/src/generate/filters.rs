//! What changes logits on the host before a token is chosen. transformers calls these logits processors.

use std::fmt;
use std::sync::Arc;

use tensorweft_graph::{Error, Result};

use super::sampler::{not_finite, peak};

#[derive(Clone, Debug, Default)]
pub(super) struct Filters {
    pub(super) repetition_penalty: Option<f32>,
    pub(super) no_repeat_ngram_size: usize,
    pub(super) bad_words: Vec<Vec<u32>>,
    pub(super) min_tokens: usize,
    pub(super) suppressed: Vec<u32>,
    pub(super) suppressed_first: Vec<u32>,
    /// Each with its position among the new tokens.
    pub(super) forced: Vec<(usize, u32)>,
    pub(super) hook: Option<Hook>,
}

type HookFunction = dyn Fn(usize, &[u32], &mut [f32]) + Send + Sync;

#[derive(Clone)]
pub(super) struct Hook(pub(super) Arc<HookFunction>);

/// The text whose next token is being chosen.
pub(super) struct Context<'a> {
    /// The position of its prompt in the batch.
    pub(super) prompt: usize,
    pub(super) text: &'a [u32],
    /// How many of its tokens follow the prompt.
    pub(super) made: usize,
    pub(super) stop_tokens: &'a [u32],
}

impl Filters {
    /// Whether any would change the logits after so many new tokens. If none does, those stay on their device.
    pub(super) fn are_due(&self, made: usize) -> bool {
        self.repetition_penalty.is_some()
            || self.no_repeat_ngram_size > 0
            || !(self.bad_words.is_empty() && self.suppressed.is_empty())
            || made < self.min_tokens
            || (made == 0 && !self.suppressed_first.is_empty())
            || self.forced.iter().any(|&(position, _)| position == made)
            || self.hook.is_some()
    }

    /// Gives whether any token is still allowed.
    pub(super) fn apply(&self, context: &Context, logits: &mut [f32]) -> Result<bool> {
        let greatest = peak(logits);
        if !greatest.is_finite() {
            return Err(not_finite(greatest));
        }
        self.penalise_repetition(context.text, logits);
        self.ban(context, logits);
        self.force(context.made, logits)?;
        if let Some(Hook(hook)) = &self.hook {
            hook(context.prompt, context.text, logits);
        }
        match peak(logits) {
            greatest if greatest < f32::INFINITY => Ok(greatest.is_finite()),
            greatest => Err(Error::invalid(format!("the hook or the repetition penalty made a logit {greatest}"))
                .with_help("keep logits finite, or at minus infinity")),
        }
    }

    fn penalise_repetition(&self, text: &[u32], logits: &mut [f32]) {
        let Some(penalty) = self.repetition_penalty else { return };
        let mut is_penalised = vec![false; logits.len()];
        for token in text.iter().map(|&token| token as usize) {
            if let Some(logit) = logits.get_mut(token)
                && !std::mem::replace(&mut is_penalised[token], true)
            {
                *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
            }
        }
    }

    fn ban(&self, &Context { text, made, stop_tokens, .. }: &Context, logits: &mut [f32]) {
        let mut ban =
            |token: &u32| logits.get_mut(*token as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
        let mut ban_if_next = |run: &[u32]| {
            if let Some((last, start)) = run.split_last()
                && text.ends_with(start)
            {
                ban(last);
            }
        };
        if self.no_repeat_ngram_size > 0 {
            text.windows(self.no_repeat_ngram_size).for_each(&mut ban_if_next);
        }
        let is_stop = |word: &[u32]| matches!(word, [token] if stop_tokens.contains(token));
        self.bad_words.iter().filter(|word| !is_stop(word)).for_each(|word| ban_if_next(word));
        self.suppressed.iter().for_each(&mut ban);
        if made == 0 {
            self.suppressed_first.iter().for_each(&mut ban);
        }
        if made < self.min_tokens {
            stop_tokens.iter().for_each(&mut ban);
        }
    }

    fn force(&self, made: usize, logits: &mut [f32]) -> Result<()> {
        let Some(&(_, token)) = self.forced.iter().rfind(|&&(position, _)| position == made) else { return Ok(()) };
        if token as usize >= logits.len() {
            return Err(Error::invalid(format!(
                "the token {token} is forced, and the model has only {}",
                logits.len()
            ))
            .with_help("use ids from the model's own tokenizer"));
        }
        logits.fill(f32::NEG_INFINITY);
        logits[token as usize] = 0.0;
        Ok(())
    }
}

pub(super) fn all_banned(made: usize) -> Error {
    Error::invalid(format!("the options allow no token after {made} new ones")).with_help("ban fewer tokens")
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}
