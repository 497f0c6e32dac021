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
        let tensor = Tensor { element, rank, address, sizes, strides, interleave, swizzle, promotion, fill };
        let rank = tensor.checked_rank(&encoded)?;
        // SAFETY: the caller gives an entry for each axis.
        let (box_sizes, steps) = unsafe { (from_raw_parts(box_sizes, rank), from_raw_parts(steps, rank)) };
        if steps.iter().any(|&step| step != 1) {
            return Err(not_modelled());
        }
        tensor.encode(encoded, box_sizes, None)
    }

    fn cuTensorMapEncodeIm2col(
        encoded: Out<Encoded>, element: u32, rank: u32, address: u64, sizes: *const u64, strides: *const u64,
        lower: *const i32, upper: *const i32, channels: u32, pixels: u32, steps: *const u32, interleave: u32,
        swizzle: u32, promotion: u32, fill: u32,
    ) {
        let tensor = Tensor { element, rank, address, sizes, strides, interleave, swizzle, promotion, fill };
        let rank = tensor.checked_rank(&encoded)?;
        // SAFETY: the caller gives a step for each axis, and each corner has an entry for each spatial one.
        let (steps, corners) = unsafe {
            (from_raw_parts(steps, rank), [lower, upper].map(|corner| from_raw_parts(corner, rank.saturating_sub(2))))
        };
        if corners.concat().iter().any(|&offset| offset != 0) {
            return Err(not_modelled());
        }
        tensor.encode(encoded, &[&[channels], &steps[1..]].concat(), Some(pixels.into()))
    }
}

/// The arguments that both modes take.
struct Tensor {
    element: u32,
    rank: u32,
    address: u64,
    sizes: *const u64,
    strides: *const u64,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
}

fn invalid(rule: &str) -> Status {
    Status::InvalidValue.because(format!("a tensor map breaks a rule: {rule}"))
}

fn not_modelled() -> Status {
    Status::NotSupported.because("only dense boxes and whole images, filled with zeros, are modelled")
}

impl Tensor {
    fn checked_rank(&self, encoded: &Out<Encoded>) -> Result<usize, Status> {
        if SETTINGS.version < 12_000 || with_current(|context| Ok(context.card.major))? < 9 {
            return Err(invalid("they need CUDA 12.0 and compute capability 9.0"));
        }
        if encoded.as_ref().is_some_and(|encoded| encoded.as_ptr().addr() % 64 != 0) {
            return Err(invalid("it is aligned to 64 bytes"));
        }
        match (self.rank as usize, self.swizzle, self.promotion) {
            (rank @ 1..=5, 0..=3, 0..=3) => Ok(rank),
            _ => Err(invalid("its rank is from 1 to 5, and its modes are known")),
        }
    }

    fn encode(&self, encoded: Out<Encoded>, box_sizes: &[u32], pixels: Option<u64>) -> Result<(), Status> {
        let rank = box_sizes.len();
        // SAFETY: the caller gives an entry for each axis, but no stride for the first.
        let (sizes, strides) = unsafe { (from_raw_parts(self.sizes, rank), from_raw_parts(self.strides, rank - 1)) };
        let is_plain = self.interleave == 0 && self.fill == 0;
        let &element_bytes = ELEMENT_BYTES.get(self.element as usize).filter(|_| is_plain).ok_or_else(not_modelled)?;
        let axis =
            |(at, &stride_bytes): (usize, &u64)| Axis { len: sizes[at], stride_bytes, box_len: box_sizes[at].into() };
        let axes = [&element_bytes].into_iter().chain(strides).enumerate().map(axis).collect();
        let map = TensorMap { address: self.address, element_bytes, swizzle: 16 << self.swizzle, axes, pixels };
        map.fault().map_or_else(|| give(encoded, map.encode()), |rule| Err(invalid(rule)))
    }
}
