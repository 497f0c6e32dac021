//! Files that hold the value of one input or output, as the standard's test data does.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tensorweft_graph::{Array, Bytes, Port, Result};

use super::external::ExternalFiles;
use super::tensor;
use super::wire::Message;

const TENSORS: u64 = 3;
const OPTIONAL_SEQUENCE: u64 = 5;

/// The tensors in a value of the port's type, each under the name that a run takes or gives it by.
pub fn decode_value(bytes: &Bytes, port: &Port) -> Result<Vec<(String, Array)>> {
    let message = Message::parse(bytes)?;
    let tensors = match (port.optional, port.sequence) {
        (false, false) => vec![message],
        (true, true) => message.message(OPTIONAL_SEQUENCE)?.map_or(Ok(Vec::new()), |list| list.messages(TENSORS))?,
        _ => message.messages(TENSORS)?,
    };
    let name = |position| if port.sequence { port.element_name(position) } else { port.name.clone() };
    let array = |stored: &Message| match &port.vocabulary {
        Some(known) if tensor::holds_strings(stored)? => tensor::coded_strings(stored, coder(known)),
        _ => tensor::array(stored, &mut ExternalFiles::none()),
    };
    let read = |(position, stored)| Ok((name(position), array(stored)?));
    tensors.iter().enumerate().map(read).collect()
}

/// A string that is not `known` gets a negative number, the same in each file.
fn coder(known: &[String]) -> impl FnMut(String) -> i64 {
    let codes: HashMap<&String, i64> = known.iter().zip(0..).collect();
    let hash = |string: &String| BuildHasherDefault::<DefaultHasher>::default().hash_one(string) as i64 | i64::MIN;
    move |string| codes.get(&string).copied().unwrap_or_else(|| hash(&string))
}
