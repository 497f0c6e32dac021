//! Encoding tensor maps.

use std::slice::from_raw_parts;

use super::context::with_current;
use super::{Out, entry_points, give};
use crate::machine::{Axis, Encoded, TensorMap};
use crate::settings::SETTINGS;
use crate::status::Status;

/// By `CUtensorMapDataType`, as far as the types are copied unchanged.
const ELEMENT_BYTES: [u64; 10] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2];

entry_points! {
    fn cuTensorMapEncodeTiled(
        encoded: Out<Encoded>, element: u32, rank: u32, address: u64, sizes: *const u64, strides: *const u64,
        box_sizes: *const u32, steps: *const u32, interleave: u32, swizzle: u32, promotion: u32, fill: u32,
    ) {
        let invalid = |rule: &str| Status::InvalidValue.because(format!("a tensor map breaks a rule: {rule}"));
        if SETTINGS.version < 12_000 || with_current(|context| Ok(context.card.major))? < 9 {
            return Err(invalid("they need CUDA 12.0 and compute capability 9.0"));
        }
        if encoded.as_ref().is_some_and(|encoded| encoded.as_ptr().addr() % 64 != 0) {
            return Err(invalid("it is aligned to 64 bytes"));
        }
        let (rank @ 1..=5, 0..=3, 0..=3) = (rank as usize, swizzle, promotion) else {
            return Err(invalid("its rank is from 1 to 5, and its modes are known"));
        };
        // SAFETY: the caller gives an entry for each axis, but no stride for the first.
        let (sizes, strides, box_sizes, steps) = unsafe {
            let strides = from_raw_parts(strides, rank - 1);
            (from_raw_parts(sizes, rank), strides, from_raw_parts(box_sizes, rank), from_raw_parts(steps, rank))
        };
        let is_plain = interleave == 0 && fill == 0 && steps.iter().all(|&step| step == 1);
        let Some(&element_bytes) = ELEMENT_BYTES.get(element as usize).filter(|_| is_plain) else {
            return Err(Status::NotSupported.because("only dense boxes that are filled with zeros are modelled"));
        };
        let axis = |(at, &stride_bytes): (usize, &u64)| Axis { len: sizes[at], stride_bytes, box_len: box_sizes[at].into() };
        let axes = [&element_bytes].into_iter().chain(strides).enumerate().map(axis).collect();
        let map = TensorMap { address, element_bytes, swizzle: 16 << swizzle, axes };
        map.fault().map_or_else(|| give(encoded, map.encode()), |rule| Err(invalid(rule)))
    }
}
