//! Tensors.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use tensorweft::bindings::memory::{Array, Bytes, element_count};
use tensorweft::bindings::tensor::{from_array, to_array};
use tensorweft::{DType, Error, Result, Tensor};

use crate::arguments::{copy_of, free, given, handle, list, result};
use crate::dtype::{WeftDType, from_number, to_number};
use crate::status::{WeftStatus, guarded};

/// An array that never changes. A model's output stays on its device until it is read, and can be another run's input.
pub struct WeftTensor {
    pub(crate) tensor: Tensor,
    shape: Vec<i64>,
}

impl WeftTensor {
    pub(crate) fn of(tensor: Tensor) -> Result<Self> {
        Ok(Self { shape: tensor.shape()?.iter().map(|&size| size as i64).collect(), tensor })
    }
}

/// Makes a tensor of a copy of `data`, which is in row-major order. `bytes` must be exactly what the shape holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_tensor_new(
    dtype: WeftDType,
    shape: *const i64,
    rank: usize,
    data: *const c_void,
    bytes: usize,
    tensor: *mut *mut WeftTensor,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, shape) = unsafe { (result("tensor", tensor, null_mut())?, list("shape", shape, rank)?) };
        let negative = |_| Error::invalid(format!("the shape is {shape:?}")).with_help("give each axis its size");
        let sizes = shape.iter().map(|&size| usize::try_from(size).map_err(negative)).collect::<Result<Vec<_>>>()?;
        let dtype = from_number(dtype)?;
        let needed = element_count(&sizes)?.saturating_mul(dtype.size());
        if bytes != needed {
            return Err(Error::invalid(format!("{dtype}{shape:?} takes {needed} bytes, and `data` has {bytes}"))
                .with_help("check the dtype, and count bytes rather than elements"));
        }
        // SAFETY: the caller vouches for this many bytes.
        let mut copy = copy_of(unsafe { list("data", data.cast(), bytes) }?)?;
        if dtype == DType::Bool {
            copy.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        *place = handle(WeftTensor::of(from_array(Array::from_bytes(dtype, sizes, Bytes::new(copy))?))?);
        Ok(())
    })
}

/// The type of its elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_tensor_dtype(tensor: *const WeftTensor, dtype: *mut WeftDType) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, handle) = unsafe { (result("dtype", dtype, 0)?, given("tensor", tensor)?) };
        to_number(handle.tensor.dtype()?).map(|number| *place = number)
    })
}

/// The size of each of its `rank` axes. They last as long as the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_tensor_shape(
    tensor: *const WeftTensor,
    shape: *mut *const i64,
    rank: *mut usize,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (shape, rank, handle) =
            unsafe { (result("shape", shape, null())?, result("rank", rank, 0)?, given("tensor", tensor)?) };
        (*shape, *rank) = (handle.shape.as_ptr(), handle.shape.len());
        Ok(())
    })
}

fn bytes_of(tensor: &Tensor) -> Result<usize> {
    Ok(element_count(tensor.shape()?)? * tensor.dtype()?.size())
}

/// The room that `weft_tensor_read` needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_tensor_bytes(tensor: *const WeftTensor, bytes: *mut usize) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, handle) = unsafe { (result("bytes", bytes, 0)?, given("tensor", tensor)?) };
        bytes_of(&handle.tensor).map(|bytes| *place = bytes)
    })
}

/// Waits for the elements and copies them to `buffer`, in row-major order. Nothing is written if `dtype` is not the
/// tensor's, or if `bytes` are too few.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_tensor_read(
    tensor: *const WeftTensor,
    dtype: WeftDType,
    buffer: *mut c_void,
    bytes: usize,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the handle.
        let (tensor, wanted) = (&unsafe { given("tensor", tensor) }?.tensor, from_number(dtype)?);
        let actual = tensor.dtype()?;
        let needed = bytes_of(tensor)?;
        if actual != wanted {
            return Err(Error::invalid(format!("a tensor of {actual} cannot be read as {wanted}"))
                .with_help("ask weft_tensor_dtype for its dtype"));
        }
        let room = if buffer.is_null() { 0 } else { bytes };
        if room < needed {
            let has = if buffer.is_null() { "is null".into() } else { format!("has {bytes}") };
            return Err(Error::invalid(format!(
                "{actual}{:?} takes {needed} bytes, and `buffer` {has}",
                tensor.shape()?
            ))
            .with_help("ask weft_tensor_bytes for the room that it needs"));
        }
        let array = pollster::block_on(to_array(tensor))?;
        // SAFETY: the caller vouches for the buffer, which has this much room.
        unsafe { array.bytes()[..needed].as_ptr().copy_to_nonoverlapping(buffer.cast(), needed) };
        Ok(())
    })
}

/// Frees a tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_tensor_free(tensor: *mut WeftTensor) {
    // SAFETY: the caller vouches for the handle.
    unsafe { free(tensor) }
}
