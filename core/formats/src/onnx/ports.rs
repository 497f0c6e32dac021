//! The declared types of inputs and outputs.

use tensorweft_graph::{DType, Dim, Error, MAX_RANK, Port, Result};

use super::tensor;
use super::wire::Message;
use crate::protobuf::{Writer, message};

pub const NAME: u64 = 1;
const TYPE: u64 = 2;
const TENSOR: u64 = 1;
const SEQUENCE: u64 = 4;
const MAP: u64 = 5;
const OPTIONAL: u64 = 9;
const ELEMENT: u64 = 1;
const OTHER_TYPES: [(u64, &str); 5] =
    [(SEQUENCE, "nested sequence"), (MAP, "map"), (7, "opaque"), (8, "sparse"), (OPTIONAL, "nested optional")];
const DTYPE: u64 = 1;
const SHAPE: u64 = 2;
const DIMS: u64 = 1;
const DIM_SIZE: u64 = 1;
const DIM_SYMBOL: u64 = 2;

/// `None` if no type is declared.
pub fn port(declaration: &Message) -> Result<Option<Port>> {
    let (name, Some(mut ty)) = (declaration.text(NAME)?, declaration.message(TYPE)?) else { return Ok(None) };
    let (mut optional, mut sequence) = (false, false);
    for (number, wrapped) in [(OPTIONAL, &mut optional), (SEQUENCE, &mut sequence)] {
        if let Some(wrapper) = ty.message(number)? {
            let Some(element) = wrapper.message(ELEMENT)? else { return Ok(None) };
            (ty, *wrapped) = (element, true);
        }
    }
    if let Some((_, kind)) = OTHER_TYPES.iter().find(|(number, _)| ty.has(*number)) {
        return Err(Error::unsupported(format!("{kind} type")));
    }
    let Some(ty) = ty.message(TENSOR)? else { return Ok(None) };
    let Some(code @ 1..) = ty.int(DTYPE)? else { return Ok(None) };
    let dim = |(axis, dim): (usize, &Message)| {
        Ok(match (dim.int(DIM_SIZE)?, &dim.text(DIM_SYMBOL)?[..]) {
            (Some(size @ 0..), _) => size.into(),
            (_, "" | "?" | "-1") => Dim::symbol(&format!("{name}[{axis}]")),
            (_, symbol) => Dim::symbol(symbol),
        })
    };
    let dims = |shape: Message| shape.messages(DIMS)?.iter().enumerate().map(dim).collect::<Result<Vec<_>>>();
    let shape = ty.message(SHAPE)?.map(dims).transpose()?;
    if shape.as_ref().is_some_and(|shape| shape.len() > MAX_RANK) {
        return Err(Error::unsupported(format!("more than {MAX_RANK} axes")));
    }
    // The vocabulary is filled in once the whole file has been read.
    let vocabulary = (code == tensor::STRING && !sequence && !optional).then(Default::default);
    let dtype = if vocabulary.is_some() { DType::I64 } else { tensor::dtype(code)? };
    Ok(Some(Port { sequence, optional, vocabulary, ..Port::tensor(name, dtype, shape) }))
}

/// [`port`], but for what `ZipMap` gives: a map of scores for each item stays a matrix with a column for each class.
pub fn output_port(declaration: &Message) -> Result<Option<Port>> {
    let mut inner = declaration.message(TYPE)?;
    for number in [SEQUENCE, ELEMENT, MAP] {
        inner = inner.map(|outer| outer.message(number)).transpose()?.flatten();
    }
    match inner {
        Some(_) => Ok(Some(Port::tensor(declaration.text(NAME)?, DType::F32, None))),
        None => port(declaration),
    }
}

/// What [`port`] reads, for a tensor.
pub fn declaration(name: &str, dtype: DType, dims: Option<impl Iterator<Item = Writer>>) -> Writer {
    let tensor = message().int(DTYPE, tensor::code(dtype)).each(SHAPE, dims.map(|dims| message().each(DIMS, dims)));
    message().bytes(NAME, name).bytes(TYPE, message().bytes(TENSOR, tensor))
}
