//! Shared, read-only bytes, whether they live on the heap, in a mapped file or outside this program's memory.

use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::Pod;

use crate::{Identity, Result};

/// Something that owns bytes.
pub trait Storage: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// A part of them. A [`Storage::window`] counts as its whole file does.
    fn bytes_at(&self, range: Range<usize>) -> &[u8] {
        &self.bytes()[range]
    }

    /// The storage of a new window on `range`, if it is not to share this one.
    fn window(&self, _range: Range<usize>) -> Option<Arc<dyn Storage>> {
        None
    }

    /// A hint that the bytes will be read for as long as their model lives, so that no other copy is needed.
    fn keep(&self) {}

    /// A hint that `packed` can give the bytes back, so that no other copy is needed.
    fn leave_to(&self, _packed: Arc<dyn Unpack>) {}

    /// `None` unless the bytes are its own to change.
    fn bytes_to_change(&mut self) -> Option<&mut [u8]> {
        None
    }

    /// A hint that `range` will not be read soon. A mapped file gives its pages back; the bytes stay readable.
    fn release(&self, _range: Range<usize>) {}

    /// Makes the bytes now, if they are made when first read. A read cannot report a lack of memory.
    fn compute(&self) -> Result<()> {
        Ok(())
    }

    /// How many arrays in a row a read would have to compute.
    fn pending_depth(&self) -> usize {
        0
    }
}

/// A weight in the form in which kernels read it, where that has lost nothing.
pub trait Unpack: Send + Sync {
    /// Writes the bytes that it was packed from.
    fn unpack(&self, original: &mut [u8]);
}

impl<F: Fn(&mut [u8]) + Send + Sync> Unpack for F {
    fn unpack(&self, original: &mut [u8]) {
        self(original);
    }
}

impl<T: Pod + Send + Sync> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

/// A window on a [`Storage`]. Cloning and slicing copy nothing. No alignment is promised.
pub struct Bytes {
    owner: Arc<dyn Storage>,
    owner_identity: Identity,
    range: Range<usize>,
}

impl Bytes {
    /// Up to this many are identified by their content, since hashing them costs next to nothing.
    #[doc(hidden)]
    pub const KNOWN_BY_CONTENT: usize = 16 << 10;

    pub fn new(owner: impl Storage + 'static) -> Self {
        let len = owner.bytes().len();
        Self::identified(owner, len, Identity::unique())
    }

    pub(crate) fn identified(owner: impl Storage + 'static, len: usize, identity: Identity) -> Self {
        Self { owner: Arc::new(owner), owner_identity: identity, range: 0..len }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The part at `range`, or `None` if that lies outside.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        (range.start <= range.end && range.end <= self.len()).then_some(())?;
        Some(self.window(self.range.start + range.start..self.range.start + range.end))
    }

    /// Up to `len` bytes from `start`, which is not past the end. Reading them reads no others.
    #[doc(hidden)]
    pub fn peek(&self, start: usize, len: usize) -> Self {
        self.slice(start..self.len().min(start.saturating_add(len))).expect("it starts inside")
    }

    fn window(&self, range: Range<usize>) -> Self {
        let owner = self.owner.window(range.clone()).unwrap_or_else(|| self.owner.clone());
        Self { owner, owner_identity: self.owner_identity, range }
    }

    /// `None` if anything else can see them.
    #[doc(hidden)]
    pub fn unshared(&mut self) -> Option<&mut [u8]> {
        let bytes = Arc::get_mut(&mut self.owner)?.bytes_to_change()?;
        self.owner_identity = Identity::unique();
        Some(&mut bytes[self.range.clone()])
    }

    /// Which bytes of which owner these are.
    pub(crate) fn location(&self) -> (Identity, &Range<usize>) {
        (self.owner_identity, &self.range)
    }

    /// See [`Storage::compute`].
    #[doc(hidden)]
    pub fn compute(&self) -> Result<()> {
        self.owner.compute()
    }

    /// Whether a read would have to compute them.
    #[doc(hidden)]
    pub fn is_pending(&self) -> bool {
        self.pending_depth() > 0
    }

    pub(crate) fn pending_depth(&self) -> usize {
        self.owner.pending_depth()
    }

    /// See [`Storage::keep`].
    #[doc(hidden)]
    pub fn keep(&self) {
        self.owner.keep();
    }

    /// See [`Storage::leave_to`].
    #[doc(hidden)]
    pub fn leave_to(&self, packed: impl Unpack + 'static) {
        // A window of its own is on these bytes alone.
        if let Some(window) = self.owner.window(self.range.clone()) {
            window.leave_to(Arc::new(packed));
        }
    }

    /// See [`Storage::release`].
    pub fn release(&self) {
        self.owner.release(self.range.clone());
    }
}

impl Clone for Bytes {
    fn clone(&self) -> Self {
        self.window(self.range.clone())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.owner.bytes_at(self.range.clone())
    }
}
