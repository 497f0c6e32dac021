//! What a device has done.

use std::ops::Sub;

use tensorweft_compiler::Counter;

/// A reading of a device's counters. A later one minus an earlier one is what happened between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub(super) tensorweft_compiler::Counts);

impl Counts {
    /// Each counter's name, such as `submits` or `bytes_read_back`, and its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Counter::ALL.into_iter().map(|(counter, name)| (name, self.0[counter]))
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(self.0 - earlier.0)
    }
}
