//! A file's note that its last outputs are the next run's last inputs, as those of a stateful Keras layer are.

use tensorweft_graph::{Port, Result, State};

use super::wire::Message;
use crate::diagnose::damaged;

const MODEL_METADATA: u64 = 14;
const KEY: u64 = 1;
const VALUE: u64 = 2;
const STATE_COUNT: &str = "tensorweft.states";

#[cfg(feature = "translate")]
pub fn noted(file: crate::protobuf::Writer, count: usize) -> crate::protobuf::Writer {
    let note = || crate::protobuf::message().bytes(KEY, STATE_COUNT).bytes(VALUE, count.to_string());
    file.each(MODEL_METADATA, (count > 0).then(note))
}

pub fn read(file: &Message, inputs: &[Port], outputs: &[Port]) -> Result<Vec<State>> {
    let notes = file.messages(MODEL_METADATA)?;
    let Some(note) = notes.iter().find(|note| note.text(KEY).is_ok_and(|key| key == STATE_COUNT)) else {
        return Ok(Vec::new());
    };
    let is_fixed = |port: &Port| port.spec().is_some() && port.shape.iter().flatten().all(|dim| dim.known().is_some());
    let pairs = inputs.iter().rev().zip(outputs.iter().rev());
    let most = pairs
        .take_while(|(past, present)| is_fixed(past) && (past.dtype, &past.shape) == (present.dtype, &present.shape));
    match note.text(VALUE)?.parse() {
        Ok(count) if count <= most.count() && inputs.iter().all(|port| port.spec().is_some()) => {
            Ok(vec![State::Replaced; count])
        }
        _ => Err(damaged(format!("its note {STATE_COUNT} does not fit its last inputs and outputs"))),
    }
}
