//! DLPack: tensors that share their memory with other libraries, on the CPU, CUDA and ROCm.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use tensorweft::bindings::devices::DeviceHandle;
use tensorweft::bindings::memory::Data;
use tensorweft::bindings::memory::{Array, Bytes, Storage, element_count};
use tensorweft::bindings::tensor;
use tensorweft::{AsDevice, DType};

use crate::device::Device;
use crate::errors::OrRaise;
use crate::tensor::Tensor;
use crate::work::aside;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
struct DlTensor {
    data: *mut c_void,
    /// Its type and its number.
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    /// In elements. Null for a dense tensor.
    strides: *mut i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: DlTensor,
}

/// `DLManagedTensor`, before or since version 1.
trait Managed: Sized + 'static {
    const NAME: &CStr;
    const USED_NAME: &CStr;
    fn new(tensor: DlTensor, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
    /// `None` for a version whose layout is not known.
    fn tensor(&self) -> Option<DlTensor>;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";
    fn new(tensor: DlTensor, _: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { tensor, context: null_mut(), deleter: Some(deleter) }
    }
    fn tensor(&self) -> Option<DlTensor> {
        Some(self.tensor)
    }
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";
    fn new(tensor: DlTensor, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { version: [1, 0], context: null_mut(), deleter: Some(deleter), flags, tensor }
    }
    fn tensor(&self) -> Option<DlTensor> {
        (self.version[0] == 1).then_some(self.tensor)
    }
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

fn type_code(dtype: DType) -> Option<u8> {
    Some(match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        _ if dtype.is_complex() => 5,
        _ if dtype.is_float() => 2,
        _ if dtype.is_integer() => u8::from(!dtype.is_signed()),
        _ => return None,
    })
}

/// A consumer has the address of `managed`, which is that of the whole.
#[repr(C)]
struct Exported<M> {
    managed: M,
    /// The shape, and then the strides.
    layout: Vec<i64>,
    data: Data,
    device: Option<DeviceHandle>,
}

unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: `capsule` made it, and a consumer calls this once.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported<M>>()) };
    // The consumer may have queued work that reads it.
    exported.device.iter().for_each(|device| _ = device.backend().synchronize());
}

unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule. A consumer renames it, so under its first name it still owns its pointer.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn capsule<M: Managed>(py: Python<'_>, exported: Exported<M>) -> PyResult<Bound<'_, PyAny>> {
    let pointer = Box::into_raw(Box::new(exported)).cast();
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(pointer, M::NAME.as_ptr(), Some(delete_if_unused::<M>)))
    }
}

/// `place` is DLPack's name for the tensor's device. With `is_copy`, nothing else refers to its memory.
#[pyfunction]
pub fn to_dlpack<'py>(
    py: Python<'py>,
    x: &Tensor,
    place: [i32; 2],
    is_versioned: bool,
    is_copy: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let dtype = x.0.dtype().or_raise()?;
    let code =
        type_code(dtype).ok_or_else(|| PyBufferError::new_err(format!("DLPack has no {dtype}; cast the tensor")))?;
    let source = x.0.clone();
    let mut data = aside(py, move || async move { tensor::stored_data(&source).await })?;
    let device = tensor::device_of(&x.0);
    if let Some(device) = device.as_ref().filter(|device| device.id() != "cpu") {
        if let Data::Host(array) = &data {
            data = device.upload(array).or_raise()?;
        }
        py.detach(|| device.backend().synchronize()).or_raise()?;
    } else if let Data::Device(_) = data {
        data = Data::Host(pollster::block_on(data.read()).or_raise()?);
    }
    let address = match &data {
        Data::Host(array) => Some(array.bytes().as_ptr().expose_provenance()),
        Data::Device(data) => device.as_ref().and_then(|device| device.backend().address_of(&**data)),
    };
    let address = address.ok_or_else(|| PyBufferError::new_err("this device does not share its memory"))?;
    let shape = x.0.shape().or_raise()?;
    let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product());
    let mut layout: Vec<i64> = shape.iter().copied().chain(strides).map(|size| size as i64).collect();
    let described = DlTensor {
        data: std::ptr::with_exposed_provenance_mut(address),
        device: place,
        ndim: shape.len() as i32,
        code,
        bits: 8 * dtype.size() as u8,
        lanes: 1,
        shape: layout.as_mut_ptr(),
        strides: layout.as_mut_ptr().wrapping_add(shape.len()),
        byte_offset: 0,
    };
    let flags = if is_copy { IS_COPIED } else { READ_ONLY };
    match is_versioned {
        true => capsule(py, Exported { managed: Versioned::new(described, flags, delete), layout, data, device }),
        false => capsule(py, Exported { managed: Legacy::new(described, flags, delete), layout, data, device }),
    }
}

/// Another library's memory.
struct Imported<M: Managed> {
    managed: NonNull<M>,
    address: usize,
    len: usize,
    device: Option<DeviceHandle>,
}

// SAFETY: DLPack lets a deleter be called on any thread, and the memory is only read.
unsafe impl<M: Managed> Send for Imported<M> {}
// SAFETY: as above.
unsafe impl<M: Managed> Sync for Imported<M> {}

impl<M: Managed> Drop for Imported<M> {
    fn drop(&mut self) {
        self.device.iter().for_each(|device| _ = device.backend().synchronize());
        // SAFETY: the capsule was renamed, so this is its only owner.
        unsafe { self.managed.as_ref().deleter().into_iter().for_each(|delete| delete(self.managed.as_ptr())) }
    }
}

impl<M: Managed> Storage for Imported<M> {
    fn bytes(&self) -> &[u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the producer keeps this much at the address until the deleter is called. That nothing writes to it
        // during a run is a documented condition.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len) }
    }
}

/// `device` is the GPU that holds it, if one does. `None` if it has a layout that only a copy can give.
#[pyfunction]
pub fn from_dlpack(capsule: &Bound<'_, PyAny>, device: Option<&Device>) -> PyResult<Option<Tensor>> {
    let device = device.map(|device| device.0.handle().clone());
    // SAFETY: any object may be asked.
    let is_versioned = unsafe { ffi::PyCapsule_IsValid(capsule.as_ptr(), Versioned::NAME.as_ptr()) } == 1;
    if is_versioned { import::<Versioned>(capsule, device) } else { import::<Legacy>(capsule, device) }
}

fn import<M: Managed>(capsule: &Bound<'_, PyAny>, device: Option<DeviceHandle>) -> PyResult<Option<Tensor>> {
    // SAFETY: this checks the object's type and name.
    let pointer = unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), M::NAME.as_ptr()) };
    let managed = NonNull::new(pointer.cast::<M>()).ok_or_else(|| PyErr::fetch(capsule.py()))?;
    // SAFETY: a capsule of this name holds one.
    let described =
        unsafe { managed.as_ref() }.tensor().ok_or_else(|| PyBufferError::new_err("its DLPack version is not 1"))?;
    let is_it = |dtype: &&DType| {
        (type_code(**dtype), 8 * dtype.size(), 1) == (Some(described.code), described.bits.into(), described.lanes)
    };
    let Some(&dtype) = DType::ALL.iter().chain(DType::COMPLEX).find(is_it) else {
        return Err(PyBufferError::new_err(format!(
            "a tensor cannot hold DLPack's type {} of {} bits",
            described.code, described.bits
        )));
    };
    // SAFETY: each list that is there has an entry for each axis.
    let list = |start: *mut i64| (0..described.ndim).map(move |axis| unsafe { *start.add(axis as usize) });
    let mut shape = list(described.shape).map(usize::try_from).collect::<Result<Vec<_>, _>>()?;
    let count = element_count(&shape).or_raise()?;
    let is_dense = |(axis, stride): (usize, i64)| {
        shape[axis] == 1 || stride as usize == shape[axis + 1..].iter().product::<usize>()
    };
    if count > 0 && !described.strides.is_null() && !list(described.strides).enumerate().all(is_dense) {
        return Ok(None);
    }
    shape.extend(dtype.is_complex().then_some(2));
    // SAFETY: it is a capsule, and the name is static.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr()) };
    let address = described.data.expose_provenance() + described.byte_offset as usize;
    let memory = Imported { managed, address, len: count * dtype.size(), device: device.clone() };
    let data = match &device {
        Some(device) => {
            capsule.py().detach(|| device.backend().synchronize()).or_raise()?;
            device.backend().adopt(address, dtype.real(), &shape, Box::new(memory))
        }
        None => Some(Data::Host(Array::from_bytes(dtype.real(), shape, Bytes::new(memory)).or_raise()?)),
    };
    let stored = data.map(|data| tensor::lent(data, device.as_ref()));
    Ok(stored.map(|stored| Tensor(if dtype.is_complex() { stored.view_as_complex() } else { stored })))
}
