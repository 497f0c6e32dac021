//! Whisper's timestamp tokens: which may come next, and how far a window has got.

use crate::generation::allow_only;

#[derive(Clone, Copy)]
pub struct Timestamps {
    /// The token of 0 s. The one before it says that there are no timestamps.
    pub first: u32,
    /// The end of the text, below which all tokens are words.
    pub end_token: u32,
    /// The latest that the first may be, in steps.
    pub latest_start: Option<u32>,
}

impl Timestamps {
    pub fn is_one(self, token: u32) -> bool {
        token >= self.first
    }

    /// Timestamps come in pairs, but for the first and the last, and never go back. `text` has the new tokens.
    pub fn constrain(self, text: &[u32], logits: &mut [f32]) {
        let is_time = |back: usize| text.len().checked_sub(back).map(|at| self.is_one(text[at]));
        let follows_time = is_time(1) == Some(true);
        let closes_segment = follows_time && is_time(2) == Some(false);
        let latest = text.iter().copied().rfind(|&token| self.is_one(token));
        let times = match latest {
            _ if follows_time && !closes_segment => 0..0,
            Some(latest) => latest + u32::from(!closes_segment)..u32::MAX,
            None if text.is_empty() => {
                self.first..self.latest_start.map_or(u32::MAX, |steps| self.first.saturating_add(steps + 1))
            }
            None => self.first..u32::MAX,
        };
        let others = match () {
            () if text.is_empty() => 0..0,
            () if closes_segment => self.end_token..self.first - 1,
            () => 0..self.first - 1,
        };
        allow_only(logits, |token| times.contains(&token) || others.contains(&token));

        // A timestamp comes if they are likelier together than any one word.
        let (words, times) = logits.split_at_mut((self.first as usize).min(logits.len()));
        let best_word = words.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        if times.iter().map(|logit| (logit - best_word).exp()).sum::<f32>() > 1.0 {
            words.fill(f32::NEG_INFINITY);
        }
    }

    /// Drops a segment that the window cut off, and gives the step at which the next window is to start with it.
    pub fn drop_unfinished(self, text: &mut Vec<u32>) -> Option<usize> {
        if matches!(text[..], [.., word, last] if !self.is_one(word) && self.is_one(last)) {
            return None;
        }
        let closing = text.windows(2).rposition(|pair| self.is_one(pair[0]) && self.is_one(pair[1]))?;
        let steps = Some((text[closing] - self.first) as usize).filter(|&steps| steps > 0)?;
        text.truncate(closing + 1);
        Some(steps)
    }
}
