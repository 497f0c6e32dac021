//! Sums over the ranks as an op, for a training step that is not a [`Trainer`](crate::Trainer)'s.

use std::sync::Arc;

use pollster::block_on;
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Bytes, DType};
use tensorweft_runtime::DeviceHandle;
use tensorweft_runtime::tensor::Summation;

use super::{Fabric, Group};

/// Of f32 vectors on `device`. Without a `fabric`, sums go through the host.
pub fn summation(group: Arc<Group>, fabric: Option<Box<dyn Fabric>>, device: DeviceHandle) -> Summation {
    Summation(Box::new(move |local: Data| {
        group.agree(&format!("a sum of {} numbers", local.shape()[0]), Ok(()))?;
        if let Some(fabric) = &fabric {
            let sum = fabric.sum(&local)?;
            return group.wait(group.start(|_| sum())?).map(|()| local);
        }
        let sums = group.wait(group.start_sum(block_on(local.read())?)?)?;
        device.upload(&Array::from_bytes(DType::F32, vec![sums.len()], Bytes::new(sums))?)
    }))
}
