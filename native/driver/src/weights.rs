//! A plan's weights on the card. Those that the weight store lacks are uploaded together, since a driver is slow to
//! allocate, and rounds each allocation up by as much as 2 MiB.

use std::sync::Arc;

use tensorweft_compiler::{Counter, StoredWeight};
use tensorweft_graph::Result;
use tensorweft_kernels::Weight;

use crate::Handle;
use crate::gpu::Gpu;
use crate::pool::{Buffer, pack};

/// By their positions in the plan.
pub(crate) type Weights = Arc<[Arc<StoredWeight<Uploaded>>]>;

/// A weight, in a buffer that lives for as long as any of its weights.
pub(crate) struct Uploaded {
    buffer: Arc<Buffer>,
    offset: usize,
}

impl Uploaded {
    pub(crate) fn address(&self) -> Handle {
        self.buffer.address().offset(self.offset)
    }
}

pub(crate) fn upload(gpu: &Gpu, weights: Vec<Weight>) -> Result<Weights> {
    let mut stored: Vec<_> = weights.iter().map(|weight| gpu.weights.get(weight.identity())).collect();
    let missing = weights.into_iter().enumerate().filter(|&(position, _)| stored[position].is_none());
    // Apart, or a small weight that another model happens to share would keep all this model's on the card.
    let (small, large): (Vec<_>, Vec<_>) = missing.partition(|(_, weight)| weight.is_known_by_content());
    for group in [large, small].into_iter().filter(|group| !group.is_empty()) {
        let (offsets, bytes) = pack(group.iter().map(|(_, weight)| weight.byte_len()));
        let buffer = Arc::new(gpu.allocate(bytes)?);
        for ((position, weight), offset) in group.into_iter().zip(offsets) {
            stored[position] = Some(gpu.weights.get_or_make(weight.identity(), || {
                gpu.link.counters.add(Counter::BytesPacked, weight.byte_len());
                weight.upload(|bytes| gpu.write(&buffer, offset, bytes))?;
                Ok(Uploaded { buffer: buffer.clone(), offset })
            })?);
        }
    }
    Ok(stored.into_iter().flatten().collect())
}
