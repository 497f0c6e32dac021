//! How far an epoch has got: a bar on a terminal, and elsewhere a plain line now and then, which a job's log can take.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::Metrics;

const BETWEEN_LINES: Duration = Duration::from_secs(30);

pub(super) enum Progress {
    Hidden,
    Bar(ProgressBar),
    Lines(Lines),
}

pub(super) struct Lines {
    title: String,
    total: Option<u64>,
    /// When the last line was due, and the examples by then.
    last: (Instant, u64),
}

impl Progress {
    /// An iterator has no `total`.
    pub fn new(title: String, seen: u64, total: Option<u64>) -> Self {
        if !std::io::stderr().is_terminal() {
            return Self::Lines(Lines { title, total, last: (Instant::now(), seen) });
        }
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total), "{prefix} {bar:30} {pos}/{len}, {eta} left, {msg}"),
            None => (ProgressBar::no_length(), "{prefix} {pos} examples, {msg}"),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self::Bar(bar.with_style(style).with_prefix(title).with_position(seen))
    }

    pub fn show(&mut self, seen: u64, so_far: Metrics) {
        match self {
            Self::Hidden => {}
            Self::Bar(bar) => {
                bar.set_message(so_far.to_string());
                bar.set_position(seen);
            }
            Self::Lines(lines) => lines
                .due(Instant::now(), seen, so_far)
                .iter()
                .for_each(|line| _ = writeln!(std::io::stderr(), "{line}")),
        }
    }
}

impl Lines {
    fn due(&mut self, now: Instant, seen: u64, so_far: Metrics) -> Option<String> {
        let (Self { title, total, last }, passed) = (&*self, now - self.last.0);
        (passed >= BETWEEN_LINES && total.is_none_or(|total| seen < total)).then_some(())?;
        let rate = (seen - last.1) as f64 / passed.as_secs_f64();
        let of_total = total.map_or(String::new(), |total| format!("/{total}"));
        let line = format!("{title}: {seen}{of_total} examples, {rate:.1} a second, {so_far}");
        self.last = (now, seen);
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_a_plain_line_each_half_minute() {
        let start = Instant::now();
        let mut lines = Lines { title: "epoch 1/2".into(), total: Some(1000), last: (start, 100) };
        let metrics = Metrics { loss: 0.5, accuracy: None };
        let due = |(seconds, seen)| lines.due(start + Duration::from_secs(seconds), seen, metrics);
        let printed: Vec<String> =
            [(29, 300), (30, 400), (59, 500), (70, 600), (200, 1000)].into_iter().filter_map(due).collect();
        let expected = [
            "epoch 1/2: 400/1000 examples, 10.0 a second, loss 0.5000",
            "epoch 1/2: 600/1000 examples, 5.0 a second, loss 0.5000",
        ];
        assert_eq!(printed, expected);
    }
}
