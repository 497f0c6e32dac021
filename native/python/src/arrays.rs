//! NumPy's arrays, both ways.

#![allow(unsafe_code)]

use numpy::ndarray::ArrayViewMut1;
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use tensorweft::bindings::Misuse;
use tensorweft::bindings::memory::{Array, Bytes, Storage};
use tensorweft::bindings::tensor;
use tensorweft::{DType, Error, ErrorKind, Result, Tensor};

use crate::errors::OrRaise;

/// With NumPy's kind and name.
const SHARED: [(DType, u8, &str); 14] = [
    (DType::F32, b'f', "float32"),
    (DType::I64, b'i', "int64"),
    (DType::F16, b'f', "float16"),
    (DType::F64, b'f', "float64"),
    (DType::Bool, b'b', "bool"),
    (DType::I8, b'i', "int8"),
    (DType::I16, b'i', "int16"),
    (DType::I32, b'i', "int32"),
    (DType::U8, b'u', "uint8"),
    (DType::U16, b'u', "uint16"),
    (DType::U32, b'u', "uint32"),
    (DType::U64, b'u', "uint64"),
    (DType::C64, b'c', "complex64"),
    (DType::C128, b'c', "complex128"),
];

/// Those that NumPy lacks, by their names in `ml_dtypes`. They travel as f32, which holds all their values.
const FOREIGN: [(DType, &str); 11] = [
    (DType::BF16, "bfloat16"),
    (DType::U2, "uint2"),
    (DType::I2, "int2"),
    (DType::U4, "uint4"),
    (DType::I4, "int4"),
    (DType::F4E2M1, "float4_e2m1fn"),
    (DType::F8E4M3Fn, "float8_e4m3fn"),
    (DType::F8E4M3FnUz, "float8_e4m3fnuz"),
    (DType::F8E5M2, "float8_e5m2"),
    (DType::F8E5M2FnUz, "float8_e5m2fnuz"),
    (DType::F8E8M0, "float8_e8m0fnu"),
];

/// Smaller arrays are quicker to copy than to share.
pub const LEAST_LENT_BYTES: usize = 16 << 10;

/// By its name here or in NumPy.
pub fn dtype_named(name: &str) -> Result<DType> {
    let mut known = SHARED.iter().map(|&(dtype, _, other)| (dtype, other)).chain(FOREIGN);
    known.find(|(dtype, other)| *other == name || dtype.to_string() == name).map(|(dtype, _)| dtype).ok_or_else(|| {
        Error::misused(Misuse::DType, format!("a tensor cannot hold {name}"))
            .with_help("use bool, a float such as f32, or an integer such as i64")
    })
}

/// The memory of a C-contiguous array.
struct Lent {
    _owner: Py<PyUntypedArray>,
    address: usize,
    len: usize,
}

impl Lent {
    fn of(array: &Bound<'_, PyUntypedArray>) -> Self {
        assert!(array.is_c_contiguous());
        // SAFETY: the pointer is to a live array.
        let address = unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.expose_provenance();
        Self { _owner: array.clone().unbind(), address, len: array.len() * array.dtype().itemsize() }
    }
}

impl Storage for Lent {
    fn bytes(&self) -> &[u8] {
        // SAFETY: NumPy neither frees nor moves the memory of an array that is referred to, and has some even for an
        // empty one. That no other thread writes to an input during a run is a documented condition.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len) }
    }
}

/// The elements of `array`, whatever their order in memory. With `lend`, the tensor may read them where they are.
pub fn to_tensor(array: &Bound<'_, PyUntypedArray>, lend: bool) -> PyResult<Result<Tensor>> {
    let numpy_dtype = array.dtype();
    let converted = |name: &str| {
        let copy = array.call_method1("astype", (name, "C"))?;
        to_tensor(copy.cast()?, true)
    };
    let Some(&(dtype, _, name)) =
        SHARED.iter().find(|(dtype, kind, _)| (*kind, dtype.size()) == (numpy_dtype.kind(), numpy_dtype.itemsize()))
    else {
        return Ok(match dtype_named(numpy_dtype.getattr("name")?.extract::<String>()?.as_str()) {
            Ok(dtype) => converted("float32")?.map(|wide| wide.cast(dtype)),
            Err(error) => Err(error),
        });
    };
    if !array.is_c_contiguous() || numpy_dtype.is_native_byteorder() == Some(false) {
        return converted(name);
    }
    let lent = Lent::of(array);
    // NumPy takes any byte but zero for true.
    let is_plain = || dtype != DType::Bool || lent.bytes().iter().fold(0, |all, byte| all | byte) <= 1;
    let bytes = match lend && lent.len >= LEAST_LENT_BYTES && is_plain() {
        true => Ok(Bytes::new(lent)),
        false => copied(lent.bytes(), dtype),
    };
    let shape = array.shape().iter().copied().chain(dtype.is_complex().then_some(2)).collect();
    let stored = bytes.and_then(|bytes| Array::from_bytes(dtype.real(), shape, bytes)).map(tensor::from_array);
    Ok(stored.map(|stored| if dtype.is_complex() { stored.view_as_complex() } else { stored }))
}

fn copied(bytes: &[u8], dtype: DType) -> Result<Bytes> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())
        .map_err(|_| Error::new(ErrorKind::OutOfMemory, format!("the host cannot allocate {} bytes", bytes.len())))?;
    match dtype {
        DType::Bool => copy.extend(bytes.iter().map(|&byte| u8::from(byte != 0))),
        _ => copy.extend_from_slice(bytes),
    }
    Ok(Bytes::new(copy))
}

/// `x` in a dtype that NumPy has.
pub fn readable(x: &Tensor) -> Tensor {
    if x.dtype().is_ok_and(|dtype| dtype == DType::BF16 || dtype.is_storage()) { x.cast(DType::F32) } else { x.clone() }
}

/// Keeps the memory of a NumPy array.
#[pyclass(frozen)]
struct Owner {
    _bytes: Bytes,
}

/// A new array, which its caller may change. `array` is of a [`readable`] tensor. If it is large, and nothing else can
/// see its memory, that is not copied.
pub fn to_numpy<'py>(py: Python<'py>, array: Array) -> PyResult<Bound<'py, PyUntypedArray>> {
    to_numpy_as(py, array, false)
}

/// [`to_numpy`], where a last axis may hold the parts of complex numbers.
pub fn to_numpy_as<'py>(py: Python<'py>, array: Array, is_complex: bool) -> PyResult<Bound<'py, PyUntypedArray>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static DESCRIPTIONS: PyOnceLock<Vec<Py<PyArrayDescr>>> = PyOnceLock::new();
    let describe = |&(.., name): &(DType, u8, &str)| PyArrayDescr::new(py, name).map(Bound::unbind);
    let descriptions = DESCRIPTIONS.get_or_try_init(py, || SHARED.iter().map(describe).collect::<PyResult<_>>())?;
    let shared =
        SHARED.iter().position(|(dtype, ..)| (dtype.real(), dtype.is_complex()) == (array.dtype(), is_complex));
    let description = &descriptions
        [shared.ok_or_else(|| Error::unsupported(format!("NumPy has no {}", array.dtype()))).or_raise()?];
    let shape = PyTuple::new(py, &array.shape()[..array.shape().len() - usize::from(is_complex)])?;
    let mut bytes = array.bytes().clone();
    drop(array);
    if let Some(memory) = bytes.unshared().filter(|memory| memory.len() >= LEAST_LENT_BYTES) {
        let (len, start) = (memory.len(), memory.as_mut_ptr());
        let owner = Bound::new(py, Owner { _bytes: bytes })?.into_any();
        // SAFETY: the owner keeps the memory where it is, and never reads or changes it.
        let buffer = unsafe { PyArray1::borrow_from_array(&ArrayViewMut1::from_shape_ptr(len, start), owner) };
        return Ok(NDARRAY.import(py, "numpy", "ndarray")?.call1((shape, description, buffer))?.cast_into()?);
    }
    let made = EMPTY.import(py, "numpy", "empty")?.call1((shape, description))?.cast_into::<PyUntypedArray>()?;
    let (into, from) = (Lent::of(&made), &bytes);
    assert_eq!(into.len, from.len());
    // SAFETY: the new array has as many bytes, and nothing else refers to it yet.
    unsafe { from.as_ptr().copy_to_nonoverlapping(std::ptr::with_exposed_provenance_mut(into.address), into.len) };
    Ok(made)
}
