//! Ends a streamed text before the first of some strings.

pub struct StopStrings<'a> {
    strings: &'a [String],
    /// The end of the text, which may yet become one of them.
    held: String,
    pub is_found: bool,
}

impl<'a> StopStrings<'a> {
    pub fn new(strings: &'a [String]) -> Self {
        Self { strings, held: String::new(), is_found: false }
    }

    /// What can be shown, now that the text has gone on with `piece`.
    pub fn push(&mut self, piece: &str) -> String {
        self.held += piece;
        if let Some(start) = self.strings.iter().filter_map(|string| self.held.find(string)).min() {
            self.is_found = true;
            self.held.truncate(start);
            return self.rest();
        }
        let may_begin = |&at: &usize| self.strings.iter().any(|string| string.starts_with(&self.held[at..]));
        let open = self.held.char_indices().map(|(at, _)| at).find(may_begin).unwrap_or(self.held.len());
        self.held.drain(..open).collect()
    }

    pub fn rest(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_found_across_pieces_and_a_false_start_is_let_go() {
        let strings = ["ÉND".to_owned()];
        let mut stops = StopStrings::new(&strings);
        assert_eq!(["a É", "N", "Éb", "ÉN", "D c"].map(|piece| stops.push(piece)), ["a ", "", "ÉNÉb", "", ""]);
        assert!(stops.is_found && stops.rest().is_empty());
    }
}
