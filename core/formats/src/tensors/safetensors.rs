//! `.safetensors`: the length of a JSON header, the header, and the elements.

use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use tensorweft_graph::{Array, Bytes, DType, Error, Result};

use crate::diagnose::damaged;
use crate::stored::stored_array;

const DTYPES: &[(Dtype, DType)] = &[
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::I8, DType::I8),
    (Dtype::U16, DType::U16),
    (Dtype::I16, DType::I16),
    (Dtype::U32, DType::U32),
    (Dtype::I32, DType::I32),
    (Dtype::U64, DType::U64),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::F8_E4M3, DType::F8E4M3Fn),
    (Dtype::F8_E5M2, DType::F8E5M2),
    (Dtype::F8_E8M0, DType::F8E8M0),
];

/// Its length and its content. Nothing else is read, so that a file outside wasm's memory stays there.
fn header(bytes: &Bytes) -> Result<(usize, Metadata)> {
    let unreadable = |cause: &dyn std::fmt::Display| damaged(format!("the safetensors file cannot be read: {cause}"));
    let len = bytes.peek(0, 8).first_chunk().and_then(|&len| usize::try_from(u64::from_le_bytes(len)).ok());
    let text = len.and_then(|len| bytes.slice(8..len.checked_add(8)?)).ok_or_else(|| unreadable(&"it is cut off"))?;
    let metadata: Metadata = serde_json::from_slice(&text).map_err(|cause| unreadable(&cause))?;
    let (listed, found) = (metadata.data_len(), bytes.len() - 8 - text.len());
    if listed != found {
        return Err(unreadable(&format!("its header lists {listed} bytes of tensors, and it has {found}")));
    }
    Ok((text.len(), metadata))
}

pub fn decode(bytes: &Bytes) -> Result<Vec<(Option<String>, Array)>> {
    let (header_len, metadata) = header(bytes)?;
    let mut entries: Vec<_> = metadata.tensors().into_iter().collect();
    entries.sort_by(|(a, first), (b, second)| (first.data_offsets, a).cmp(&(second.data_offsets, b)));
    let mut arrays = Vec::new();
    for (name, info) in entries {
        let Some(&(_, dtype)) = DTYPES.iter().find(|(stored, _)| *stored == info.dtype) else {
            return Err(Error::unsupported(format!("tensor {name:?}: dtype {} is not supported", info.dtype))
                .with_help("save it as bools, integers, or floats of 16 bits or more"));
        };
        let (start, end) = info.data_offsets;
        let data = bytes.slice(8 + header_len + start..8 + header_len + end).ok_or_else(|| damaged("it is cut off"));
        let array = data.and_then(|data| stored_array(dtype, info.shape.clone(), data));
        let array = array.map_err(|error| error.at(format_args!("tensor {name:?}")))?;
        arrays.push((Some(name), array));
    }
    Ok(arrays)
}

/// The text under one key of the header's metadata.
pub fn note(bytes: &[u8], key: &str) -> Option<String> {
    SafeTensors::read_metadata(bytes).ok()?.1.metadata().as_ref()?.get(key).cloned()
}

/// `note` is a key and a text for the header's metadata.
pub fn encode(arrays: &[(String, Array)], note: Option<(&str, &str)>) -> Result<Vec<u8>> {
    let refused = |cause: safetensors::SafeTensorError| Error::invalid(cause.to_string());
    let mut views = Vec::new();
    for (name, array) in arrays {
        if name == "__metadata__" {
            return Err(Error::invalid(format!("safetensors reserves the name {name:?}")).with_help("write .npz"));
        }
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, known)| *known == array.dtype()) else {
            return Err(Error::unsupported(format!(
                "{name:?} is {}, which cannot be written as safetensors",
                array.dtype()
            ))
            .with_help("cast it first"));
        };
        let view = safetensors::tensor::TensorView::new(dtype, array.shape().to_vec(), array.bytes());
        views.push((name, view.map_err(refused)?));
    }
    safetensors::serialize(views, note.map(|(key, text)| [(key.into(), text.into())].into())).map_err(refused)
}
