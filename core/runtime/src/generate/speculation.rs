//! Speculative decoding: the model takes some guessed tokens in one step, which costs little more than one token.
//!
//! Each token is still chosen from the model's own logits, with its own random number. A guess that turns out to be that
//! token only saves the step for the next. So no result and no distribution changes.

use std::collections::VecDeque;

use tensorweft_graph::{Array, Error, Result};

use super::sampler::{Sampler, read_tokens};
use super::texts::Texts;
use super::{GenerateOptions, TokenGenerator};

/// With more, a step is no longer bound by reading the weights and the KV cache.
pub(super) const MOST_GUESSES: usize = 7;
/// The lengths of the text's end that are looked for earlier in it, best first.
const NGRAM_SIZES: [usize; 3] = [4, 3, 2];

/// Where guesses come from.
#[derive(Clone, Debug)]
pub(super) enum Guesser {
    PromptLookup,
    Draft(TokenGenerator),
}

pub(super) struct Speculation {
    source: Source,
    most: usize,
    /// How many to guess next. It follows how many were right.
    wanted: usize,
    /// Each guess that is still open, and the logits that follow it.
    ahead: VecDeque<(u32, Array)>,
    /// Known after the first step.
    vocabulary: usize,
}

enum Source {
    PromptLookup,
    Draft(Box<Texts>, Sampler),
}

impl Speculation {
    /// `earlier` is that of a text which is resumed, whose draft model keeps its KV cache.
    pub(super) fn new(
        generator: &super::Shared,
        prompt: &[u32],
        options: &GenerateOptions,
        earlier: Option<Self>,
    ) -> Result<Option<Self>> {
        let Some((guesser, count)) = options.guesses.as_ref().filter(|(_, count)| *count > 0) else { return Ok(None) };
        if !generator.can_take_back() {
            return Err(cannot_speculate().at(generator.model.name()));
        }
        let source = match (guesser, earlier.map(|earlier| earlier.source)) {
            (Guesser::PromptLookup, _) => Source::PromptLookup,
            (Guesser::Draft(draft), Some(Source::Draft(texts, sampler))) if texts.is_of(draft) => {
                Source::Draft(texts, sampler)
            }
            (Guesser::Draft(draft), _) => {
                let texts = Texts::new(&draft.shared, draft.constants_for(1)?.cloned(), &[prompt], options.max_tokens)?;
                Source::Draft(texts.into(), GenerateOptions::default().sampler()?)
            }
        };
        let most = MOST_GUESSES.min(*count);
        Ok(Some(Self { source, most, wanted: most.min(3), ahead: VecDeque::new(), vocabulary: 0 }))
    }

    /// The logits for the next token of the only text, of which at most `left` more are wanted. `None` if there is
    /// nothing to guess, so that an ordinary step has to run.
    pub(super) async fn logits(&mut self, texts: &mut Texts, left: usize) -> Result<Option<Array>> {
        if let Some((guess, logits)) = self.ahead.pop_front() {
            if texts.text(0).last() == Some(&guess) {
                texts.seen += 1;
                if self.ahead.is_empty() {
                    self.wanted = self.most.min(self.wanted + 2);
                }
                return Ok(Some(logits));
            }
            self.ahead.clear();
            self.wanted = (self.wanted - 1).max(1);
        }
        if self.vocabulary == 0 {
            return Ok(None);
        }
        let mut guesses = self.source.guess(texts.text(0), self.wanted.min(left - 1)).await?;
        // A draft model's vocabulary may be padded to another size.
        guesses.truncate(guesses.iter().take_while(|&&guess| (guess as usize) < self.vocabulary).count());
        if guesses.is_empty() {
            return Ok(None);
        }
        let all = texts.try_out(&guesses).await?.read().await?;
        let row_bytes = all.bytes().len() / (guesses.len() + 1);
        let row = |number: usize| {
            Array::from_bytes(all.dtype(), vec![self.vocabulary], all.bytes().peek(number * row_bytes, row_bytes))
        };
        self.ahead = (1..).zip(guesses).map(|(number, guess)| Ok((guess, row(number)?))).collect::<Result<_>>()?;
        row(0).map(Some)
    }

    pub(super) fn set_vocabulary(&mut self, size: usize) {
        self.vocabulary = size;
    }
}

impl Source {
    async fn guess(&mut self, text: &[u32], count: usize) -> Result<Vec<u32>> {
        let Self::Draft(texts, sampler) = self else { return Ok(look_up(text, count)) };
        let mut guesses = Vec::new();
        let drafting = async {
            texts.replace(text, count)?;
            for _ in 0..count {
                let tokens = read_tokens(&texts.advance(sampler, false).await?).await?;
                texts.push(&tokens);
                guesses.extend(tokens);
            }
            Ok(())
        };
        drafting.await.map_err(|error: Error| error.at("its draft model"))?;
        Ok(guesses)
    }
}

/// What followed the latest earlier place at which the text's end stands.
fn look_up(text: &[u32], count: usize) -> Vec<u32> {
    let after_match = |size: usize| {
        let end = &text[text.len().checked_sub(size)?..];
        text[..text.len() - 1].windows(size).rposition(|window| window == end).map(|start| start + size)
    };
    let following = NGRAM_SIZES.into_iter().find_map(after_match).map_or(&[][..], |start| &text[start..]);
    // A match that reaches the end is a loop.
    following.iter().copied().cycle().take(count).collect()
}

pub(super) fn cannot_speculate() -> Error {
    Error::unsupported("it cannot check several guessed tokens in one step")
        .with_help("leave out the prompt lookup and the draft model, or use the model's safetensors or GGUF file")
}

#[cfg(test)]
mod tests {
    use super::look_up;

    #[test]
    fn the_longest_and_then_the_latest_match_is_continued() {
        assert_eq!(look_up(&[1, 2, 3, 9, 8, 2, 3, 7, 1, 2, 3], 2), [9, 8]);
        assert_eq!(look_up(&[2, 3, 9, 2, 3, 7, 6, 2, 3], 2), [7, 6]);
        assert_eq!(look_up(&[4, 5, 4, 5], 5), [4, 5, 4, 5, 4]);
        assert!(look_up(&[1, 2, 3, 2], 3).is_empty() && look_up(&[1], 3).is_empty());
    }
}
