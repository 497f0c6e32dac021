//! The lines of an input that are under the window, which a thread keeps in another form.

pub struct Ring {
    /// By place: where its line lies in the input.
    held: Vec<u64>,
    /// The floats from one place to the next.
    pitch: usize,
}

impl Ring {
    /// For lines that take `len` floats each.
    pub fn new(places: usize, len: usize) -> Self {
        Self { held: vec![u64::MAX; places], pitch: len.next_multiple_of(16) + 16 }
    }

    pub fn floats(&self) -> usize {
        self.held.len() * self.pitch
    }

    /// Changes the offsets of `sources` from the input to the ring. `bring` gets both, for each line that is new.
    pub fn hold(&mut self, sources: &mut [[u64; 2]], mut bring: impl FnMut(usize, usize)) {
        for &[offset, _] in &*sources {
            if !self.held.contains(&offset) {
                let is_free = |kept: &u64| sources.iter().all(|source| source[0] != *kept);
                let place = self.held.iter().position(is_free).expect("there is a place for each tap");
                self.held[place] = offset;
                bring(offset as usize, place * self.pitch);
            }
        }
        for [offset, _] in sources {
            *offset = (self.held.iter().position(|kept| kept == offset).expect("it is held") * self.pitch) as u64;
        }
    }
}
