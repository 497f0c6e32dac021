//! Files that hold the value of one input or output, as the standard's test data does.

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
    let read = |(position, stored)| Ok((name(position), tensor::array(stored, &mut ExternalFiles::none())?));
    tensors.iter().enumerate().map(read).collect()
}
