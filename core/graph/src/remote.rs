//! Files that lie outside this program's memory, as a JavaScript buffer does for wasm, which cannot map one, or that
//! are worked out as they are read.
//!
//! A window on such a file is copied in when it is first read, and the copy goes with that window. Cloning a window that
//! has not been read gives another unread one. So a model keeps nothing in memory, and the clone that a back end packs
//! is there only for that time.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use crate::{Bytes, Identity, Result, Storage, Unpack, out_of_memory};

/// Bytes that never change, and that can only be copied.
pub trait RemoteFile: Send + Sync {
    /// Appends the bytes at `range` to `copy`, which has room for them.
    fn read(&self, range: Range<usize>, copy: &mut Vec<u8>);

    /// `copy` holds the bytes from `start` on, and stays in memory. The file may use it in place of its own.
    fn adopt(&self, _start: usize, _copy: &Bytes) {}

    /// Likewise for a packed form of `range`.
    fn adopt_packed(&self, _range: Range<usize>, _packed: Arc<dyn Unpack>) {}
}

struct Window {
    file: Arc<dyn RemoteFile>,
    range: Range<usize>,
    copy: OnceLock<Arc<Bytes>>,
    /// The copy that a clone of this window has, if any has one.
    shared_copy: Arc<Mutex<Weak<Bytes>>>,
}

impl Bytes {
    /// The `len` bytes of `file`. Slice them before they are read, since a read copies the whole window.
    #[doc(hidden)]
    pub fn remote(file: Arc<dyn RemoteFile>, len: usize) -> Self {
        let window = Window { file, range: 0..len, copy: OnceLock::new(), shared_copy: Arc::default() };
        Self::identified(window, len, Identity::unique())
    }
}

impl Window {
    fn copy(&self) -> Result<&Bytes> {
        if let Some(copy) = self.copy.get() {
            return Ok(copy);
        }
        // The lock is only tried, so that a forked child never waits for it. At worst there are two copies.
        let shared = self.shared_copy.try_lock().ok().and_then(|shared| shared.upgrade());
        let copy = match shared {
            Some(copy) => copy,
            None => {
                let mut bytes = Vec::new();
                bytes.try_reserve_exact(self.range.len()).map_err(|_| out_of_memory(self.range.len()))?;
                self.file.read(self.range.clone(), &mut bytes);
                Arc::new(Bytes::new(bytes))
            }
        };
        if let Ok(mut shared) = self.shared_copy.try_lock() {
            *shared = Arc::downgrade(&copy);
        }
        Ok(self.copy.get_or_init(|| copy))
    }
}

impl Storage for Window {
    fn bytes(&self) -> &[u8] {
        self.copy().expect("there is memory for a part of a file")
    }

    fn bytes_at(&self, range: Range<usize>) -> &[u8] {
        &self.bytes()[range.start - self.range.start..range.end - self.range.start]
    }

    fn window(&self, range: Range<usize>) -> Option<Arc<dyn Storage>> {
        if self.copy.get().is_some() {
            return None;
        }
        let shared_copy = if range == self.range { self.shared_copy.clone() } else { Arc::default() };
        let window = Self { file: self.file.clone(), range, copy: OnceLock::new(), shared_copy };
        // A small one is read at once, and its parts then share that copy. A failure comes again at the first read.
        if window.range.len() <= Bytes::KNOWN_BY_CONTENT {
            _ = window.compute();
        }
        Some(Arc::new(window))
    }

    fn compute(&self) -> Result<()> {
        self.copy().map(drop)
    }

    fn leave_to(&self, packed: Arc<dyn Unpack>) {
        self.file.adopt_packed(self.range.clone(), packed);
    }

    fn keep(&self) {
        if let Some(copy) = self.copy.get() {
            self.file.adopt(self.range.start, copy);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Array, DType};

    /// Byte `n` is `n % 251`.
    #[derive(Default)]
    struct Counting {
        reads: Mutex<Vec<(usize, usize)>>,
        adopted: Mutex<Vec<(usize, usize)>>,
    }

    impl RemoteFile for Counting {
        fn read(&self, range: Range<usize>, copy: &mut Vec<u8>) {
            self.reads.lock().unwrap().push((range.start, range.end));
            copy.extend(range.map(|at| (at % 251) as u8));
        }

        fn adopt(&self, start: usize, copy: &Bytes) {
            self.adopted.lock().unwrap().push((start, copy.len()));
        }
    }

    #[test]
    fn a_window_is_in_memory_only_while_a_clone_that_read_it_lives() {
        let file = Arc::new(Counting::default());
        let whole = Bytes::remote(file.clone(), 1 << 20);
        let bytes = whole.slice(200..900_000).unwrap().slice(50..100_050).unwrap();
        let weight = Array::from_bytes(DType::U8, vec![100_000], bytes).unwrap();
        let [first, second] = [weight.clone(), weight.clone()];
        let identity = weight.identity();
        assert!(file.reads.lock().unwrap().is_empty());

        assert_eq!(first.bytes()[..3], [250, 0, 1]);
        assert_eq!(second.bytes().as_ptr(), first.bytes().as_ptr());
        assert_eq!(first.bytes().slice(2..4).unwrap()[..], [1, 2]);
        assert!(first.identity() == identity && first == weight);
        assert_eq!(*file.reads.lock().unwrap(), [(250, 100_250)]);

        drop((first, second));
        weight.bytes().compute().unwrap();
        assert_eq!(*file.reads.lock().unwrap(), [(250, 100_250); 2]);
        weight.bytes().keep();
        assert_eq!(*file.adopted.lock().unwrap(), [(250, 100_000)]);
    }
}
