//! ONNX's stored tensors and dtype codes.

use tensorweft_graph::{Array, Bytes, DType, Error, Result, element_count, ensure_room};

use super::external::{DATA_LOCATION, EXTERNAL_DATA, ExternalFiles};
use super::wire::Message;
use crate::diagnose::damaged;
use crate::protobuf::{Writer, message};
use crate::stored::stored_array;

const DIMS: u64 = 1;
const DATA_TYPE: u64 = 2;
const SEGMENT: u64 = 3;
const FLOAT_DATA: u64 = 4;
const INT32_DATA: u64 = 5;
const STRING_DATA: u64 = 6;
const INT64_DATA: u64 = 7;
pub const NAME: u64 = 8;
pub const RAW_DATA: u64 = 9;
const DOUBLE_DATA: u64 = 10;
const UINT64_DATA: u64 = 11;

/// The dtype's code.
pub const STRING: i64 = 8;

/// The dtype with this code. An unsupported one gives an error whose message is a noun phrase, for lists.
pub fn dtype(code: i64) -> Result<DType> {
    let lacking = |name: &str| Err(Error::unsupported(format!("dtype {name}")));
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        STRING => return lacking("string"),
        14 | 15 => return lacking("complex"),
        17 => DType::F8E4M3Fn,
        18 => DType::F8E4M3FnUz,
        19 => DType::F8E5M2,
        20 => DType::F8E5M2FnUz,
        21 => DType::U4,
        22 => DType::I4,
        23 => DType::F4E2M1,
        24 => DType::F8E8M0,
        25 => DType::U2,
        26 => DType::I2,
        27.. => return lacking(&format!("number {code}")),
        _ => return Err(damaged("it has no dtype")),
    })
}

pub fn sizes(stored: Vec<i64>) -> Result<Vec<usize>> {
    stored.into_iter().map(usize::try_from).collect::<Result<_, _>>().map_err(|_| damaged("it has a negative size"))
}

pub fn holds_strings(tensor: &Message) -> Result<bool> {
    Ok(tensor.int(DATA_TYPE)? == Some(STRING))
}

/// A tensor of strings, with the number that `code` gives in place of each.
pub fn coded_strings(tensor: &Message, code: impl FnMut(String) -> i64) -> Result<Array> {
    let codes = tensor.texts(STRING_DATA)?.into_iter().map(code).collect();
    Array::from_vec(codes, &sizes(tensor.ints(DIMS)?)?).map_err(|error| damaged(error.message()))
}

pub fn array(tensor: &Message, external: &mut ExternalFiles) -> Result<Array> {
    let dtype = dtype(tensor.int(DATA_TYPE)?.unwrap_or(0))?;
    let shape = sizes(tensor.ints(DIMS)?)?;
    let count = element_count(&shape).map_err(|error| damaged(error.message()))?;
    if tensor.has(SEGMENT) {
        return Err(Error::unsupported("segmented storage"));
    }
    // Every dtype without a list of its own is stored as one varint an element, half floats by their bits.
    let narrowed = |field| -> Result<Bytes> {
        let bytes = |value: i64| value.to_le_bytes().into_iter().take(dtype.size());
        Ok(Bytes::new(tensor.ints(field)?.into_iter().flat_map(bytes).collect::<Vec<u8>>()))
    };
    let (per_byte, bits) = ((8 / dtype.bits()).max(1), dtype.bits());
    let len = count.div_ceil(per_byte).saturating_mul(dtype.size());
    let mut bytes = match (tensor.int(DATA_LOCATION)?, tensor.bytes(RAW_DATA)?, dtype) {
        (Some(1), ..) => external.read(&tensor.messages(EXTERNAL_DATA)?, len)?,
        (_, Some(raw), _) if !raw.is_empty() => raw.clone(),
        (.., DType::F32) => tensor.joined(FLOAT_DATA)?,
        (.., DType::F64) => tensor.joined(DOUBLE_DATA)?,
        (.., DType::I64) => narrowed(INT64_DATA)?,
        (.., DType::U32 | DType::U64) => narrowed(UINT64_DATA)?,
        _ => narrowed(INT32_DATA)?,
    };
    if per_byte > 1 {
        if bytes.len() != len {
            return Err(damaged(format!(
                "shape {shape:?} takes {len} bytes of {dtype}, but {} are given",
                bytes.len()
            )));
        }
        ensure_room(count)?;
        let fields = (0..count).map(|at| (bytes[at / per_byte] >> (at % per_byte * bits)) & ((1 << bits) - 1));
        bytes = Bytes::new(fields.collect::<Vec<u8>>());
    }
    stored_array(dtype, shape, bytes)
}

pub fn code(wanted: DType) -> i64 {
    (1..).find(|&code| dtype(code).is_ok_and(|other| other == wanted)).expect("ONNX has every dtype")
}

/// A tensor without its elements.
pub fn header(name: &str, array: &Array) -> Writer {
    let sizes = array.shape().iter().map(|&size| size as i64);
    message().ints(DIMS, sizes).int(DATA_TYPE, code(array.dtype())).bytes(NAME, name)
}

pub fn encode(name: &str, array: &Array) -> Writer {
    let (per_byte, bits) = ((8 / array.dtype().bits()).max(1), array.dtype().bits());
    let header = header(name, array);
    // What a clone reads of a remote file does not stay in memory.
    let bytes = array.bytes().clone();
    if per_byte == 1 {
        return header.bytes(RAW_DATA, &bytes[..]);
    }
    let byte = |fields: &[u8]| fields.iter().rfold(0, |byte, field| byte << bits | field);
    header.bytes(RAW_DATA, bytes.chunks(per_byte).map(byte).collect::<Vec<u8>>())
}

/// A file that holds one tensor.
pub fn decode_tensor(bytes: &Bytes) -> Result<(Option<String>, Array)> {
    let tensor = Message::parse(bytes)?;
    let array = array(&tensor, &mut ExternalFiles::none()).map_err(|error| match error.kind() {
        tensorweft_graph::ErrorKind::Unsupported => Error::unsupported(format!("{} is not supported", error.message()))
            .with_help("save it as bools, integers, or floats"),
        _ => error,
    })?;
    Ok((Some(tensor.text(NAME)?).filter(|name| !name.is_empty()), array))
}
