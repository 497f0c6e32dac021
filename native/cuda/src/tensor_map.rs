//! Has the driver encode a tensor map, whose bytes are its secret.

#![allow(unsafe_code)]

use cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_SUPPORTED;
use cudarc::driver::sys::CUtensorMap;
use cudarc::driver::sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16;
use cudarc::driver::sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
use cudarc::driver::sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
use cudarc::driver::sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
use cudarc::driver::sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B;
use tensorweft_driver::Handle;
use tensorweft_kernels::TensorMap;
use tensorweft_kernels::ir::Hopper;

use crate::api::{Api, Code, Fault};

/// The last driver that sets a bit which faults on small tensors. NVIDIA's CUTLASS clears it in the same way.
const LAST_FAULTY_VERSION: i32 = 13_010;
const SMALL_BYTES: u64 = 128 << 10;
const FAULTY_BIT: u64 = 1 << 21;

pub(crate) fn encode(api: &Api, map: &TensorMap, address: Handle) -> Result<CUtensorMap, Fault> {
    assert!(map.shape.len() <= 5 && map.stride_bytes.len() + 1 == map.shape.len(), "{map:?}");
    let mut encoded = match &map.pixel_steps {
        Some(pixel_steps) => encode_im2col(api, map, pixel_steps, address)?,
        None => encode_tiled(api, map, address)?,
    };
    if api.version <= LAST_FAULTY_VERSION && span_bytes(map) < SMALL_BYTES {
        encoded.opaque[1] &= !FAULTY_BIT;
    }
    Ok(encoded)
}

/// From its first element to the end of its last.
fn span_bytes(map: &TensorMap) -> u64 {
    let outer = map.shape[1..].iter().zip(&map.stride_bytes).map(|(size, stride)| size.saturating_sub(1) * stride);
    2 * map.shape[0] + outer.sum::<u64>()
}

fn encode_tiled(api: &Api, map: &TensorMap, address: Handle) -> Result<CUtensorMap, Fault> {
    let (mut encoded, box_shape, steps) = (CUtensorMap { opaque: [0; 16] }, [Hopper::LINE, map.lines, 1, 1, 1], [1; 5]);
    // SAFETY: each array is as long as the rank needs, the result has its type's alignment, and the address is not read.
    let code = api.cuTensorMapEncodeTiled.map_or(CUDA_ERROR_NOT_SUPPORTED as Code, |encode| unsafe {
        encode(
            &raw mut encoded,
            CU_TENSOR_MAP_DATA_TYPE_UINT16,
            map.shape.len() as u32,
            address.pointer(),
            map.shape.as_ptr(),
            map.stride_bytes.as_ptr(),
            box_shape.as_ptr(),
            steps.as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    });
    api.check("cuTensorMapEncodeTiled", code).map(|()| encoded)
}

fn encode_im2col(api: &Api, map: &TensorMap, pixel_steps: &[u32], address: Handle) -> Result<CUtensorMap, Fault> {
    let mut encoded = CUtensorMap { opaque: [0; 16] };
    let steps = [&[1], pixel_steps, &[1]].concat();
    assert_eq!(steps.len(), map.shape.len(), "{map:?}");
    // The bounding box is the whole image.
    let corner = [0; 3];
    // SAFETY: as for a tiled map.
    let code = api.cuTensorMapEncodeIm2col.map_or(CUDA_ERROR_NOT_SUPPORTED as Code, |encode| unsafe {
        encode(
            &raw mut encoded,
            CU_TENSOR_MAP_DATA_TYPE_UINT16,
            map.shape.len() as u32,
            address.pointer(),
            map.shape.as_ptr(),
            map.stride_bytes.as_ptr(),
            corner.as_ptr(),
            corner.as_ptr(),
            Hopper::LINE,
            map.lines,
            steps.as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    });
    api.check("cuTensorMapEncodeIm2col", code).map(|()| encoded)
}
