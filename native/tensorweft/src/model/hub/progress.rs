//! Shows how far a download is.

use std::io::IsTerminal;

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

use tensorweft_compiler::note;

/// Between the lines that stand in for a bar where there is no terminal.
const SECONDS_A_LINE: u64 = 30;

pub struct Progress<'a> {
    name: &'a str,
    bar: ProgressBar,
    lines: u64,
}

impl<'a> Progress<'a> {
    pub fn new(name: &'a str, total: u64) -> Self {
        note(format_args!("downloading {name} ({})", DecimalBytes(total)));
        let style = ProgressStyle::with_template("{wide_bar} {decimal_bytes} at {decimal_bytes_per_sec}, {eta} left");
        let bar = ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { name, bar, lines: 0 }
    }

    pub fn show(&mut self, done: u64) {
        self.bar.set_position(done);
        let due = self.bar.elapsed().as_secs() / SECONDS_A_LINE;
        if self.lines < due && !std::io::stderr().is_terminal() {
            self.lines = due;
            note(format_args!("{}: {} so far", self.name, DecimalBytes(done)));
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
