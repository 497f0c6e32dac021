//! Elements in and out of a tensor whose dtype is known only at run time.

use tensorweft_graph::{Array, DType, Result, Scalar};

use super::{Tensor, from_array, to_array};

impl Tensor {
    /// A tensor of `values` in row-major order, each converted to `dtype` as by [`Tensor::cast`].
    ///
    /// # Errors
    /// If their number is not the product of `shape`, or the host cannot hold them.
    pub fn from_scalars(
        values: impl IntoIterator<Item = impl Into<Scalar>>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let unpacked = from_array(Array::from_scalars(dtype.unpacked(), shape, values.into_iter().map(Into::into))?);
        Ok(if dtype.is_storage() { unpacked.cast(dtype) } else { unpacked })
    }

    /// Computes the tensor and gives its elements in row-major order, whatever their dtype. Those on the host are read in
    /// place.
    ///
    /// # Errors
    /// As for [`Tensor::eval`].
    #[cfg(not(target_family = "wasm"))]
    pub fn scalars(&self) -> Result<impl ExactSizeIterator<Item = Scalar> + use<>> {
        pollster::block_on(self.scalars_async())
    }

    /// [`Tensor::scalars`] without blocking.
    ///
    /// # Errors
    /// As for [`Tensor::eval`].
    pub async fn scalars_async(&self) -> Result<impl ExactSizeIterator<Item = Scalar> + use<>> {
        let array = to_array(self).await?.unpacked();
        Ok((0..array.len()).map(move |position| array.get(position)))
    }
}
