//! Shared, read-only bytes, whether they live on the heap or in a mapped file.

use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;

/// Something that owns bytes.
pub trait Storage: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// A hint that `range` will not be read soon. A mapped file gives its pages back; the bytes stay readable.
    fn release(&self, _range: Range<usize>) {}
}

impl<T: Pod + Send + Sync> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

/// A window on a [`Storage`]. Cloning and slicing copy nothing. No alignment is promised.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn Storage>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl Storage + 'static) -> Self {
        Self { range: 0..owner.bytes().len(), owner: Arc::new(owner) }
    }

    /// The part at `range`, or `None` if that lies outside.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        Some(Self { owner: self.owner.clone(), range: self.range.start + range.start..self.range.start + range.end })
    }

    /// See [`Storage::release`].
    pub fn release(&self) {
        self.owner.release(self.range.clone());
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.owner.bytes()[self.range.clone()]
    }
}
