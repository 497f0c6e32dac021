//! A dense, row-major array in host memory.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;

use crate::{
    Bytes, DType, Element, Error, Identity, List, MAX_RANK, Result, Scalar, TensorType, dims, element_count,
    ensure_room,
};

/// Arrays up to this size compare by content, larger ones by location: comparing graphs must not read their weights.
const COMPARED_BYTES: usize = 512;

/// A dense, row-major, little-endian array. Cloning shares the data.
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Array {
    /// Bools must be stored as 0 or 1.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Result<Self> {
        if shape.len() > MAX_RANK {
            return Err(Error::invalid(format!("a tensor has {} axes, and the limit is {MAX_RANK}", shape.len())));
        }
        let count = element_count(&shape)?;
        if count.checked_mul(dtype.size()) != Some(bytes.len()) {
            let given = match bytes.len() % dtype.size() {
                0 => format!("{} were", bytes.len() / dtype.size()),
                _ => format!("{} bytes were", bytes.len()),
            };
            return Err(Error::invalid(format!("shape {shape:?} holds {count} {dtype} values, but {given} given")));
        }
        Ok(Self { dtype, shape, bytes })
    }

    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize]) -> Result<Self> {
        let raw: Vec<T::Raw> = values.into_iter().map(T::to_raw).collect();
        Self::from_bytes(T::DTYPE, shape.to_vec(), Bytes::new(raw))
    }

    /// An array of `values`, each converted as [`Scalar::cast`] does.
    pub fn from_scalars(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = Scalar>) -> Result<Self> {
        let len = element_count(shape)? * dtype.size();
        ensure_room(len)?;
        let mut bytes = Vec::with_capacity(len + size_of::<u64>());
        for value in values {
            // A copy of a fixed length is no call.
            bytes.extend_from_slice(&value.to_bits(dtype).to_le_bytes());
            bytes.truncate(bytes.len() + dtype.size() - size_of::<u64>());
        }
        Self::from_bytes(dtype, shape.to_vec(), Bytes::new(bytes))
    }

    /// An array of rank 0.
    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Self {
        let bytes = value.into().to_bits(dtype).to_le_bytes()[..dtype.size()].to_vec();
        Self { dtype, shape: Vec::new(), bytes: Bytes::new(bytes) }
    }

    /// An array of halves as f32, far faster than element by element. `None` for any other dtype.
    pub fn widened(&self) -> Option<Self> {
        let wide = match self.dtype {
            DType::F16 => self.raw::<half::f16>().to_f32_vec(),
            DType::BF16 => self.raw::<half::bf16>().to_f32_vec(),
            _ => return None,
        };
        Some(Self { dtype: DType::F32, shape: self.shape.clone(), bytes: Bytes::new(wide) })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, dims(&self.shape))
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// See [`Bytes::unshared`].
    #[doc(hidden)]
    pub fn unshared(&mut self) -> Option<&mut [u8]> {
        self.bytes.unshared()
    }

    /// Of its dtype and its bytes, whatever its shape. It reads only those of a small array.
    #[doc(hidden)]
    pub fn identity(&self) -> Identity {
        match self.bytes.len() {
            0..=Bytes::KNOWN_BY_CONTENT => Identity::of(&("content", self.dtype, &*self.bytes)),
            _ => Identity::of(&("location", self.dtype, self.bytes.location())),
        }
    }

    /// The same data under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(self.dtype, shape.to_vec(), self.bytes.clone())
    }

    /// The bytes read as `T`, copied only if they are not aligned for it.
    pub fn raw<T: Pod>(&self) -> Cow<'_, [T]> {
        bytemuck::try_cast_slice(&self.bytes)
            .map_or_else(|_| Cow::Owned(bytemuck::pod_collect_to_vec(&self.bytes)), Cow::Borrowed)
    }

    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype {
            return Err(Error::invalid(format!("a tensor of {} cannot be read as {}", self.dtype, T::DTYPE))
                .with_help(format!("read it as {}, or cast it first", self.dtype)));
        }
        Ok(self.raw::<T::Raw>().iter().map(|&raw| T::from_raw(raw)).collect())
    }

    /// The element at a row-major position.
    pub fn get(&self, index: usize) -> Scalar {
        let size = self.dtype.size();
        let bytes = self.bytes[index * size..][..size].iter().rev();
        Scalar::from_bits(self.dtype, bytes.fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Whether both hold the same bits, however large they are.
    pub fn same_content(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && *self.bytes == *other.bytes
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        match self.bytes.len() {
            0..=COMPARED_BYTES => self.same_content(other),
            _ => {
                self.dtype == other.dtype
                    && self.shape == other.shape
                    && self.bytes.location() == other.bytes.location()
            }
        }
    }
}

impl Eq for Array {}

impl Hash for Array {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.bytes.len() {
            0..=COMPARED_BYTES => self.bytes.hash(state),
            _ => self.bytes.location().hash(state),
        }
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.len() {
            1 => write!(f, "{}", self.get(0)),
            0..=8 => write!(f, "{}", List(&self.scalars().collect::<Vec<_>>())),
            count => write!(f, "{count} values"),
        }
    }
}
