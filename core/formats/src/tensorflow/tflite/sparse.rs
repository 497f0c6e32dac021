//! Sparse weights. The axes, and those of any blocks, are levels of a tree, and each level is dense or compressed.

use tensorweft_graph::{Bytes, Error, MAX_RANK, Result, element_count};

use super::flatbuffer::Table;
use crate::diagnose::damaged;
use crate::growth::Growth;

const ORDER: usize = 0;
const BLOCKED_AXES: usize = 1;
const LEVELS: usize = 2;
const LEVEL_IS_COMPRESSED: usize = 0;
const LEVEL_SIZE: usize = 1;
/// Each is the width of a list's numbers, and the list is the next field.
const LEVEL_SEGMENTS: usize = 2;
const LEVEL_INDICES: usize = 4;

fn invalid() -> Error {
    damaged("its sparse layout is not valid")
}

fn indices(level: Table, field: usize) -> Result<Vec<usize>> {
    let list = level.table(field + 1)?;
    Ok(match level.byte(field)? {
        1 => list.numbers::<u32>(0)?.into_iter().map(|index| index as usize).collect(),
        2 => list.numbers::<u16>(0)?.into_iter().map(usize::from).collect(),
        3 => list.numbers::<u8>(0)?.into_iter().map(usize::from).collect(),
        _ => return Err(invalid()),
    })
}

/// The dense elements, each of `size` bytes.
pub fn densify(layout: Table, shape: &[usize], size: usize, values: &[u8], growth: &Growth) -> Result<Bytes> {
    let len = growth.take(element_count(shape)? as u64 * size as u64)?;
    let (order, levels) = (layout.numbers::<u32>(ORDER)?, layout.tables(LEVELS)?);
    if shape.len() > MAX_RANK || order.len() > 2 * MAX_RANK {
        return Err(invalid());
    }
    // The size and the stride of each axis, and then of each axis of a block.
    let mut axes: Vec<(usize, usize)> =
        (0..shape.len()).map(|at| (shape[at], shape[at + 1..].iter().product())).collect();
    for blocked in layout.numbers::<u32>(BLOCKED_AXES)? {
        let level = levels.get(order.iter().position(|&axis| axis as usize == axes.len()).ok_or_else(invalid)?);
        let block = level.ok_or_else(invalid)?.number::<u32>(LEVEL_SIZE)? as usize;
        let outer = axes.get_mut(blocked as usize).filter(|outer| outer.0 > 0 && outer.0.is_multiple_of(block));
        let (outer_size, stride) = outer.ok_or_else(invalid)?;
        let inner = (block, *stride);
        (*outer_size, *stride) = (*outer_size / block, *stride * block);
        axes.push(inner);
    }
    if levels.len() != axes.len()
        || order.len() != axes.len()
        || !(0..axes.len() as u32).all(|axis| order.contains(&axis))
    {
        return Err(invalid());
    }
    let mut offsets = vec![0];
    for (level, (count, stride)) in levels.into_iter().zip(order.iter().map(|&axis| axes[axis as usize])) {
        let mut next = Vec::new();
        if level.byte(LEVEL_IS_COMPRESSED)? == 0 {
            // Each needs a value or a segment in the file.
            if offsets.len().saturating_mul(count) > layout.file_len() {
                return Err(invalid());
            }
            offsets.iter().for_each(|offset| next.extend((0..count).map(|index| offset + index * stride)));
        } else {
            let (segments, indices) = (indices(level, LEVEL_SEGMENTS)?, indices(level, LEVEL_INDICES)?);
            if segments.len() != offsets.len() + 1 {
                return Err(invalid());
            }
            for (offset, ends) in offsets.iter().zip(segments.windows(2)) {
                let segment = indices.get(ends[0]..ends[1]);
                let checked =
                    segment.filter(|segment| segment.len() <= count && segment.iter().all(|&index| index < count));
                next.extend(checked.ok_or_else(invalid)?.iter().map(|index| offset + index * stride));
            }
        }
        offsets = next;
    }
    if offsets.len() * size != values.len() {
        return Err(invalid());
    }
    let mut dense = vec![0u8; len];
    for (offset, value) in offsets.into_iter().zip(values.chunks(size)) {
        dense[offset * size..][..size].copy_from_slice(value);
    }
    Ok(Bytes::new(dense))
}
