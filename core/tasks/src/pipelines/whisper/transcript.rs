//! Joins the tokens of a recording's windows into timed segments.

use super::timestamps::Timestamps;

pub struct Window {
    /// Words and timestamps.
    pub tokens: Vec<u32>,
    /// In seconds, as the rest.
    pub start: f64,
    /// Where it overlaps its neighbours: up to the first time and from the second, counted from its start.
    pub overlap: [Option<f64>; 2],
    pub language: Option<u32>,
}

#[derive(Default)]
pub struct Segment {
    pub times: [Option<f64>; 2],
    pub tokens: Vec<u32>,
    pub language: Option<u32>,
}

/// `step` is the time between two timestamp tokens.
pub fn segments(windows: &[Window], timestamps: Timestamps, step: f64) -> Vec<Segment> {
    let (mut finished, mut open) = (Vec::new(), Segment::default());
    let seconds = |token: u32| f64::from(token - timestamps.first) * step;
    // Whether a timestamp was passed over in an overlap, so that its partner must be too.
    let mut is_skipping = false;
    for window in windows {
        let [left, right] = window.overlap;
        // The next window gives the times from this one on.
        let handed_over = right.and_then(|right| {
            let times = || window.tokens.iter().copied().filter(|&token| timestamps.is_one(token));
            times().find(|&token| seconds(token) >= right).or(times().next_back())
        });
        let mut words = Vec::new();
        for &token in &window.tokens {
            if !timestamps.is_one(token) {
                words.push(token);
                continue;
            }
            let time = Some(((window.start + seconds(token)) * 100.0).round() / 100.0);
            if handed_over.is_some_and(|first| token >= first) {
                is_skipping = true;
            } else if is_skipping || !open.tokens.is_empty() && left.is_some_and(|left| seconds(token) < left) {
                is_skipping = false;
            } else if open.times[0].is_none() {
                open.times[0] = time;
            } else if open.times[0] != time {
                open.times[1] = time;
                open.extend(&std::mem::take(&mut words), window);
                finished.push(std::mem::take(&mut open));
            }
        }
        if !words.is_empty() {
            open.extend(&words, window);
        } else if open.tokens.is_empty() {
            open = Segment::default();
        }
    }
    finished.extend(Some(open).filter(|open| !open.tokens.is_empty()));
    finished
}

impl Segment {
    fn extend(&mut self, words: &[u32], window: &Window) {
        self.language = window.language;
        let [kept, skipped] =
            window.overlap[0].and_then(|_| seam(&self.tokens, words)).unwrap_or([self.tokens.len(), 0]);
        self.tokens.truncate(kept);
        self.tokens.extend(&words[skipped..]);
    }
}

/// The middle, in each, of the overlap in which the end of `left` agrees best with the start of `right`.
fn seam(left: &[u32], right: &[u32]) -> Option<[usize; 2]> {
    let mut best = (0.0, None);
    for shift in 1..left.len() + right.len() {
        let in_left = left.len().saturating_sub(shift)..left.len().min(left.len() + right.len() - shift);
        let in_right = shift.saturating_sub(left.len())..right.len().min(shift);
        let matches = left[in_left.clone()].iter().zip(&right[in_right.clone()]).filter(|(a, b)| a == b).count();
        // Of overlaps that agree equally well, the longer wins.
        let score = matches as f64 / shift as f64 + shift as f64 / 10_000.0;
        if matches > 1 && score > best.0 {
            best = (score, Some([in_left, in_right].map(|range| range.start.midpoint(range.end))));
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_windows_are_joined_where_they_agree() {
        let timestamps = Timestamps { first: 100, end_token: 90, latest_start: None };
        let window =
            |tokens: &[u32], start, overlap| Window { tokens: tokens.to_vec(), start, overlap, language: None };
        let windows =
            [window(&[1, 2, 3, 4, 9], 0.0, [None, Some(4.0)]), window(&[8, 3, 4, 5, 6], 3.0, [Some(1.0), None])];
        assert_eq!(segments(&windows, timestamps, 1.0)[0].tokens, [1, 2, 3, 4, 5, 6]);

        let windows = [window(&[100, 1, 102, 102, 2, 105], 0.0, [None; 2]), window(&[101, 3], 5.0, [None; 2])];
        let found: Vec<_> =
            segments(&windows, timestamps, 1.0).into_iter().map(|one| (one.times, one.tokens)).collect();
        let expected =
            [([Some(0.0), Some(2.0)], vec![1]), ([Some(2.0), Some(5.0)], vec![2]), ([Some(6.0), None], vec![3])];
        assert_eq!(found, expected);
    }
}
