//! Graphs, functions and tensors as protocol buffers.

use std::rc::Rc;

use tensorweft_graph::{Array, Bytes, DType, Result, element_count};

use super::model::{Function, Graph, Library, Written};
use crate::diagnose::damaged;
use crate::growth::Growth;
use crate::onnx::builder::Sizes;
use crate::onnx::wire::Message;
use crate::stored::stored_array;
use crate::tensorflow::call::{Attr, Attrs, COMPLEX, unsupported};

const GRAPH_NODES: u64 = 1;
const GRAPH_LIBRARY: u64 = 2;
const GRAPH_VERSIONS: u64 = 4;
const VERSION_PRODUCER: u64 = 1;
const LIBRARY_FUNCTIONS: u64 = 1;
const FUNCTION_SIGNATURE: u64 = 1;
const FUNCTION_NODES: u64 = 3;
const FUNCTION_RETURNED: u64 = 4;
const SIGNATURE_PARAMETERS: u64 = 2;
const SIGNATURE_RESULTS: u64 = 3;
/// Of a node, a signature, a parameter, and a reference to a function.
const NAME: u64 = 1;
const NODE_OP: u64 = 2;
const NODE_INPUTS: u64 = 3;
const NODE_ATTRS: u64 = 5;
/// Of an entry of a map.
pub const KEY: u64 = 1;
pub const VALUE: u64 = 2;
const ATTR_LIST: u64 = 1;
const ATTR_TEXT: u64 = 2;
const ATTR_INT: u64 = 3;
const ATTR_FLOAT: u64 = 4;
const ATTR_BOOL: u64 = 5;
const ATTR_TYPE: u64 = 6;
const ATTR_SHAPE: u64 = 7;
const ATTR_TENSOR: u64 = 8;
const ATTR_FUNCTION: u64 = 10;
const LIST_FUNCTION: u64 = 9;
const SHAPE_AXES: u64 = 2;
const SHAPE_IS_OPEN: u64 = 3;
const AXIS_SIZE: u64 = 1;
/// Also of a checkpoint's entry.
pub const TENSOR_DTYPE: u64 = 1;
pub const TENSOR_SHAPE: u64 = 2;
const TENSOR_CONTENT: u64 = 4;
const TENSOR_STRINGS: u64 = 8;
const TENSOR_COMPLEX: u64 = 9;

const STRING: i64 = 7;
const COMPLEX64: i64 = 8;
/// Up to this version, a placeholder's empty shape means any shape.
const LAST_WITHOUT_SCALARS: i64 = 21;

/// Each dtype's number and name, and the field of a tensor that lists such values.
pub const DTYPES: &[(i64, &str, DType, u64)] = &[
    (1, "DT_FLOAT", DType::F32, 5),
    (2, "DT_DOUBLE", DType::F64, 6),
    (3, "DT_INT32", DType::I32, 7),
    (4, "DT_UINT8", DType::U8, 7),
    (5, "DT_INT16", DType::I16, 7),
    (6, "DT_INT8", DType::I8, 7),
    (9, "DT_INT64", DType::I64, 10),
    (10, "DT_BOOL", DType::Bool, 11),
    (11, "DT_QINT8", DType::I8, 7),
    (12, "DT_QUINT8", DType::U8, 7),
    (14, "DT_BFLOAT16", DType::BF16, 13),
    (17, "DT_UINT16", DType::U16, 7),
    (19, "DT_HALF", DType::F16, 13),
    (22, "DT_UINT32", DType::U32, 16),
    (23, "DT_UINT64", DType::U64, 17),
];

pub fn dtype(code: i64) -> Result<DType> {
    // A reference to a variable has its dtype's number plus 100.
    match (DTYPES.iter().find(|row| row.0 == code % 100), code % 100) {
        (Some(row), _) => Ok(row.2),
        (_, STRING) => unsupported("dtype string"),
        (_, COMPLEX64) => unsupported(COMPLEX),
        _ => unsupported(format!("dtype number {code}")),
    }
}

pub fn shape(stored: &Message) -> Result<Option<Sizes>> {
    if stored.int(SHAPE_IS_OPEN)?.unwrap_or(0) != 0 {
        return Ok(None);
    }
    let size = |axis: &Message| Ok(axis.int(AXIS_SIZE)?.unwrap_or(0).try_into().ok());
    stored.messages(SHAPE_AXES)?.iter().map(size).collect::<Result<_>>().map(Some)
}

/// That of a tensor, or of a checkpoint's entry.
pub fn fixed_shape(tensor: &Message) -> Result<Vec<usize>> {
    let sizes = tensor.message(TENSOR_SHAPE)?.map_or(Ok(Some(Vec::new())), |message| shape(&message))?;
    sizes.and_then(|sizes| sizes.into_iter().collect()).ok_or_else(|| damaged("a tensor has an open shape"))
}

fn tensor(stored: &Message, growth: &Growth) -> Result<Array> {
    let (code, mut shape) = (stored.int(TENSOR_DTYPE)?.unwrap_or(0), fixed_shape(stored)?);
    let dtype = if code == COMPLEX64 { DType::F32 } else { dtype(code)? };
    shape.extend((code == COMPLEX64).then_some(2));
    if let Some(content) = stored.bytes(TENSOR_CONTENT)?.filter(|content| !content.is_empty()) {
        return stored_array(dtype, shape, content.clone());
    }
    let (size, field) = match code {
        COMPLEX64 => (2 * dtype.size(), TENSOR_COMPLEX),
        _ => (dtype.size(), DTYPES.iter().find(|row| row.2 == dtype).map_or(0, |row| row.3)),
    };
    // Halves are listed by their bits.
    let mut bytes: Vec<u8> = match dtype {
        DType::F32 | DType::F64 => stored.joined(field)?.to_vec(),
        _ => stored.ints(field)?.into_iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    };
    let len = element_count(&shape)?.saturating_mul(dtype.size());
    if bytes.len() < len && bytes.len().is_multiple_of(size) {
        growth.take(len as u64)?;
        let last = bytes.rchunks(size).next().map_or(vec![0; size], Vec::from);
        let mut filled = last.repeat(len / size);
        filled[..bytes.len()].copy_from_slice(&bytes);
        bytes = filled;
    }
    stored_array(dtype, shape, Bytes::new(bytes))
}

fn text(bytes: &Bytes) -> Attr {
    Attr::Text(String::from_utf8_lossy(bytes).into_owned())
}

/// The values in an attribute, or in its list, which has the same fields but for functions.
fn values(stored: &Message, function: u64, growth: &Rc<Growth>) -> Result<Vec<Attr>> {
    let mut all: Vec<Attr> = stored.blobs(ATTR_TEXT).map(|bytes| bytes.map(text)).collect::<Result<_>>()?;
    all.extend([stored.ints(ATTR_INT)?, stored.ints(ATTR_BOOL)?].concat().into_iter().map(Attr::Int));
    all.extend(stored.joined(ATTR_FLOAT)?.as_chunks().0.iter().map(|&word| Attr::Float(f32::from_le_bytes(word))));
    all.extend(stored.ints(ATTR_TYPE)?.into_iter().map(|code| Attr::Type(dtype(code))));
    for message in stored.messages(ATTR_SHAPE)? {
        all.push(Attr::Shape(shape(&message)?));
    }
    for message in stored.messages(ATTR_TENSOR)? {
        let growth = growth.clone();
        all.push(match message.int(TENSOR_DTYPE)? {
            Some(STRING) => {
                Attr::List(message.blobs(TENSOR_STRINGS).map(|bytes| bytes.map(text)).collect::<Result<_>>()?)
            }
            _ => Attr::Tensor(Rc::new(move || tensor(&message, &growth))),
        });
    }
    for message in stored.messages(function)? {
        all.push(Attr::Function(message.text(NAME)?));
    }
    Ok(all)
}

pub fn node(stored: &Message, is_old: bool, growth: &Rc<Growth>) -> Result<Written> {
    let (name, op, mut attrs) = (stored.text(NAME)?, stored.text(NODE_OP)?, Vec::new());
    for entry in stored.messages(NODE_ATTRS)? {
        let Some(value) = entry.message(VALUE)? else { continue };
        let attr = match value.message(ATTR_LIST)? {
            Some(list) => Attr::List(values(&list, LIST_FUNCTION, growth)?),
            // Not the default, and of no kind that an op takes.
            None => values(&value, ATTR_FUNCTION, growth)?.pop().unwrap_or(Attr::List(vec![Attr::List(Vec::new())])),
        };
        if !(is_old && op == "Placeholder" && matches!(&attr, Attr::Shape(Some(sizes)) if sizes.is_empty())) {
            attrs.push((entry.text(KEY)?, attr));
        }
    }
    Ok(Written { name, op, inputs: stored.texts(NODE_INPUTS)?, attrs: Attrs::from_iter(attrs) })
}

fn function(stored: &Message, signature: &Message, growth: &Rc<Growth>) -> Result<Function> {
    let names =
        |field| signature.messages(field)?.iter().map(|argument| argument.text(NAME)).collect::<Result<Vec<_>>>();
    let nodes =
        stored.messages(FUNCTION_NODES)?.iter().map(|message| node(message, false, growth)).collect::<Result<_>>()?;
    let returned = stored.messages(FUNCTION_RETURNED)?;
    let returned =
        returned.iter().map(|entry| Ok((entry.text(KEY)?, entry.text(VALUE)?))).collect::<Result<Vec<_>>>()?;
    Function::new(names(SIGNATURE_PARAMETERS)?, nodes, &names(SIGNATURE_RESULTS)?, &returned)
}

pub fn graph(stored: &Message) -> Result<(Graph, Library<'static>)> {
    let version = stored.message(GRAPH_VERSIONS)?.map_or(Ok(None), |versions| versions.int(VERSION_PRODUCER))?;
    let (is_old, growth) = (version.unwrap_or(0) <= LAST_WITHOUT_SCALARS, Rc::new(Growth::of(stored.size())));
    let nodes =
        stored.messages(GRAPH_NODES)?.iter().map(|message| node(message, is_old, &growth)).collect::<Result<_>>()?;
    let mut library = Library::default();
    for definition in
        stored.message(GRAPH_LIBRARY)?.map_or(Ok(Vec::new()), |message| message.messages(LIBRARY_FUNCTIONS))?
    {
        let signature =
            definition.message(FUNCTION_SIGNATURE)?.ok_or_else(|| damaged("a function has no signature"))?;
        let growth = growth.clone();
        library.add(signature.text(NAME)?, move || function(&definition, &signature, &growth));
    }
    Ok((Graph::new(nodes)?, library))
}
