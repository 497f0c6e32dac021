//! Arrays that updates change in place, such as a language model's KV cache.

use std::any::Any;
use std::sync::{Arc, Mutex};

use tensorweft_compiler::{Data, DeviceData, LockGuard, Pending, lock};
use tensorweft_graph::{Array, Bytes, DType, Result, Storage, element_count};

use crate::block::Block;

pub struct Mutable {
    block: Mutex<Block>,
    dtype: DType,
    shape: Vec<usize>,
}

impl Mutable {
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Data> {
        let block = Block::new(element_count(shape)? * dtype.size())?.into();
        Ok(Data::Device(Arc::new(Self { block, dtype, shape: shape.to_vec() })))
    }

    pub fn of(data: &dyn DeviceData) -> Option<&Self> {
        (data as &dyn Any).downcast_ref()
    }

    pub fn lock(&self) -> LockGuard<'_, Block> {
        lock(&self.block)
    }
}

impl DeviceData for Mutable {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&self) -> Pending<'_, Array> {
        Box::pin(async { Array::from_bytes(self.dtype, self.shape.clone(), Bytes::new(self.lock().bytes().to_vec())) })
    }
}
