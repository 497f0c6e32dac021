//! A step as two graphs: one fills buckets with what the ranks must add up, and the other updates from the sums.

use pollster::block_on;
use tensorweft_graph::{DType, Graph, Result};
use tensorweft_runtime::Tensor;

use crate::Trainer;
use crate::step::{self, BatchTypes, Traced};

/// The bucket that is filled last has nothing to hide its journey behind, so it is this many times smaller.
const LAST_IS_SMALLER: usize = 16;

/// The first graph takes a step's inputs and this rank's share of the examples, and gives the buckets, in the order in
/// which the backward pass fills them. The second takes a step's inputs and their sums, and gives a step's outputs.
///
/// What goes into which bucket follows from the network alone, so ranks agree whatever their devices and batches.
pub(super) fn trace(trainer: &Trainer, batch: &BatchTypes, bucket_bytes: usize) -> Result<(Graph, Traced)> {
    let (mut share, mut buckets, mut sums) = (None, Vec::new(), Vec::new());
    let recorded = step::record(trainer, batch, &mut |trace, gradients, means| {
        let share = share.insert(trace.placeholder(DType::F32, &[]));
        let (mut groups, mut room) = (vec![Vec::new()], bucket_bytes / LAST_IS_SMALLER);
        for gradient in gradients {
            let bytes = len(gradient)? * DType::F32.size();
            let current = groups.len() - 1;
            groups[current].push(gradient);
            room = room.saturating_sub(bytes);
            if room == 0 && bytes > 0 {
                groups.push(Vec::new());
                room = bucket_bytes;
            }
        }
        // The forward pass gives these, so they go with the first bucket to be filled.
        let current = groups.len() - 1;
        groups[current].extend(means);
        for group in groups.into_iter().rev() {
            let flat = group.iter().map(|part| Ok((&**part * &*share).reshape(&[len(part)?])));
            let bucket = Tensor::concat(&flat.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), 0);
            let (sum, mut start) = (trace.placeholder(DType::F32, bucket.shape()?), 0);
            for part in group {
                let end = start + len(part)?;
                (*part, start) = (sum.slice(0, start..end).reshape(part.shape()?), end);
            }
            buckets.push(bucket);
            sums.push(sum);
        }
        Ok(())
    })?;
    let inputs: Vec<&Tensor> = recorded.inputs.iter().chain(&share).collect();
    let filling = block_on(recorded.trace.graph(&inputs, &buckets.iter().collect::<Vec<_>>()))?;
    Ok((filling, block_on(recorded.traced(&sums))?))
}

fn len(tensor: &Tensor) -> Result<usize> {
    Ok(tensor.shape()?.iter().product())
}
