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

pub(crate) fn encode(api: &Api, map: &TensorMap, address: Handle) -> Result<CUtensorMap, Fault> {
    let (mut encoded, box_shape, steps) = (CUtensorMap { opaque: [0; 16] }, [Hopper::LINE, map.lines, 1, 1, 1], [1; 5]);
    assert!(map.shape.len() <= steps.len() && map.stride_bytes.len() + 1 == map.shape.len(), "{map:?}");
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
