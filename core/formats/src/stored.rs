//! Arrays over the bytes of a file.

use tensorweft_graph::{Array, Bytes, DType, Result, ensure_room};

use crate::diagnose::damaged;

/// An array over bytes from a file, where any byte but zero is a true bool.
pub fn stored_array(dtype: DType, shape: Vec<usize>, mut bytes: Bytes) -> Result<Array> {
    if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
        ensure_room(bytes.len())?;
        bytes = Bytes::new(bytes.iter().map(|&byte| byte.min(1)).collect::<Vec<u8>>());
    }
    Array::from_bytes(dtype, shape, bytes).map_err(|error| damaged(error.message()))
}
