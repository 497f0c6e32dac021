//! Large, zeroed, cache-line-aligned allocations, which fail with an error rather than an abort.

use tensorweft_graph::{Result, Storage, ensure_room, out_of_memory};

use crate::fences::fence;

pub const CACHE_LINE: usize = 64;

pub struct Block(Backing);

enum Backing {
    Heap {
        words: Vec<u64>,
        start: usize,
        len: usize,
    },
    #[cfg(target_os = "linux")]
    Mapped(crate::huge_pages::Part),
}

impl Block {
    pub fn new(len: usize) -> Result<Self> {
        ensure_room(len)?;
        #[cfg(target_os = "linux")]
        if crate::huge_pages::suit(len) {
            return Ok(Self(Backing::Mapped(crate::huge_pages::map(&[len])?.remove(0))));
        }
        let words: Vec<u64> = bytemuck::try_zeroed_vec(len / 8 + CACHE_LINE / 8).map_err(|()| out_of_memory(len))?;
        let start = words.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        fence::<u8>(bytemuck::cast_slice(&words), start..start + len);
        Ok(Self(Backing::Heap { start, words, len }))
    }

    /// Blocks that share huge pages where they are too small to fill their own. Each is still freed by itself.
    #[cfg(target_os = "linux")]
    pub fn adjacent(lens: &[usize]) -> Result<Option<Vec<Self>>> {
        let total = lens.iter().fold(0, |total: usize, &len| total.saturating_add(len));
        ensure_room(total)?;
        if !crate::huge_pages::suit(total) {
            return Ok(None);
        }
        Ok(Some(crate::huge_pages::map(lens)?.into_iter().map(|part| Self(Backing::Mapped(part))).collect()))
    }

    /// There are no huge pages to share.
    #[cfg(not(target_os = "linux"))]
    pub fn adjacent(_: &[usize]) -> Result<Option<Vec<Self>>> {
        Ok(None)
    }

    pub fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(self.bytes())
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Backing::Heap { words, start, len } => &mut bytemuck::cast_slice_mut(words)[*start..][..*len],
            #[cfg(target_os = "linux")]
            Backing::Mapped(part) => part.bytes_mut(),
        }
    }
}

impl Storage for Block {
    fn bytes(&self) -> &[u8] {
        match &self.0 {
            Backing::Heap { words, start, len } => &bytemuck::cast_slice(words)[*start..][..*len],
            #[cfg(target_os = "linux")]
            Backing::Mapped(part) => part.bytes(),
        }
    }

    fn bytes_to_change(&mut self) -> Option<&mut [u8]> {
        Some(self.bytes_mut())
    }
}
