//! Arrays that are made from others, such as a filter with its batch norm folded in.
//!
//! Each compilation makes them afresh. So they take their identity from how they are made, and are computed only when
//! they are read: a back end that finds that identity in its weight store never reads them.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::{Array, Bytes, DType, Identity, Result, Storage, element_count, ensure_room};

/// Computing an array recurses into its sources, so a longer chain is computed as it is built.
const LONGEST_CHAIN: usize = 8;

struct Recipe<F: ?Sized = dyn Fn() -> Result<Bytes> + Send + Sync> {
    sources: Vec<Array>,
    len: usize,
    make: F,
}

struct Derived {
    bytes: OnceLock<Bytes>,
    /// Dropped once the bytes are there, and the sources with it.
    recipe: Mutex<Option<Arc<Recipe>>>,
    depth: usize,
}

impl Array {
    /// The array whose bytes `make` gives, which follow from those of `sources` and from `method`.
    /// `make` may be called at any later time, and must then fail only for lack of memory.
    #[doc(hidden)]
    pub fn derived(
        dtype: DType,
        shape: &[usize],
        sources: Vec<Array>,
        method: Identity,
        make: impl Fn() -> Result<Bytes> + Send + Sync + 'static,
    ) -> Result<Self> {
        let len = element_count(shape)?.saturating_mul(dtype.size());
        Self::from_bytes(dtype, shape.to_vec(), derive(Arc::new(Recipe { sources, len, make }), method)?)
    }
}

fn derive(recipe: Arc<Recipe>, method: Identity) -> Result<Bytes> {
    let len = recipe.len;
    if len <= Bytes::KNOWN_BY_CONTENT {
        return recipe.follow();
    }
    let sources: Vec<Identity> = recipe.sources.iter().map(Array::identity).collect();
    let depth = 1 + recipe.sources.iter().map(|source| source.bytes().pending_depth()).max().unwrap_or(0);
    let derived = Derived { bytes: OnceLock::new(), recipe: Mutex::new(Some(recipe)), depth };
    if depth > LONGEST_CHAIN {
        derived.compute()?;
    }
    Ok(Bytes::identified(derived, len, Identity::of(&(method, sources))))
}

impl Recipe {
    fn follow(&self) -> Result<Bytes> {
        for source in &self.sources {
            source.bytes().compute()?;
        }
        ensure_room(self.len)?;
        let bytes = (self.make)()?;
        assert_eq!(bytes.len(), self.len, "a derived array has the size that was promised");
        self.sources.iter().for_each(|source| source.bytes().release());
        Ok(bytes)
    }
}

impl Derived {
    /// Held only to clone or clear, by the thread that compiles, so a fork's child has no use for it.
    fn recipe(&self) -> MutexGuard<'_, Option<Arc<Recipe>>> {
        self.recipe.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Storage for Derived {
    fn bytes(&self) -> &[u8] {
        self.compute().expect("there is memory for a derived array");
        self.bytes.get().expect("they were computed")
    }

    fn compute(&self) -> Result<()> {
        if self.bytes.get().is_some() {
            return Ok(());
        }
        let recipe = self.recipe().clone();
        if let Some(recipe) = recipe {
            _ = self.bytes.set(recipe.follow()?);
            *self.recipe() = None;
        }
        Ok(())
    }

    fn pending_depth(&self) -> usize {
        if self.bytes.get().is_some() { 0 } else { self.depth }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = Bytes::KNOWN_BY_CONTENT + 1;

    fn plus(source: &Array, term: u8) -> Array {
        let read = source.clone();
        let make = move || Ok(Bytes::new(read.bytes().iter().map(|byte| byte.wrapping_add(term)).collect::<Vec<u8>>()));
        Array::derived(DType::U8, &[LEN], vec![source.clone()], Identity::of(&("plus", term)), make).unwrap()
    }

    #[test]
    fn identity_follows_from_sources_and_method_and_needs_no_bytes() {
        let [source, other] = [1u8, 2].map(|value| Array::from_vec(vec![value; LEN], &[LEN]).unwrap());
        let sum = plus(&source, 3);
        assert_eq!(sum.identity(), plus(&source, 3).identity());
        assert_ne!(sum.identity(), plus(&source, 4).identity());
        assert_ne!(sum.identity(), plus(&other, 3).identity());
        assert!(sum == plus(&source, 3) && sum.reshaped(&[1, LEN]).unwrap().len() == LEN);
        assert!(sum.bytes().is_pending());
        assert_eq!(sum.bytes()[..], [4; LEN]);
        assert!(!sum.bytes().is_pending());
    }

    #[test]
    fn a_long_chain_does_not_recurse_deeply() {
        let mut sum = Array::from_vec(vec![0u8; LEN], &[LEN]).unwrap();
        for _ in 0..100 {
            sum = plus(&sum, 1);
            assert!(sum.bytes().pending_depth() <= LONGEST_CHAIN);
        }
        assert_eq!(sum.bytes()[..], [100; LEN]);
    }
}
