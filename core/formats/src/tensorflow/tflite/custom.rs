//! The custom ops that are TensorFlow's own.

use tensorweft_graph::Result;

use super::flexbuffer;
use super::op::Op;
use crate::diagnose::damaged;
use crate::growth::Growth;
use crate::onnx::builder::Value;
use crate::onnx::wire::Message;
use crate::tensorflow::call::{Attr, Attrs, Call};
use crate::tensorflow::graph::proto;
use crate::tensorflow::ops;

/// What the converter writes for `SELECT_TF_OPS`. The options are the op's name and its node.
pub fn flex<'a>(op: &Op<'a>) -> Result<Vec<Value<'a>>> {
    let stored = flexbuffer::text(&op.custom_options, 1).and_then(|range| op.custom_options.slice(range));
    let node = proto::node(&Message::parse(&stored.ok_or_else(flexbuffer::invalid)?)?, false, &Growth::of(0).into())?;
    ops::apply_node(&node.op, &Call { builder: op.builder, inputs: op.inputs.clone(), attrs: node.attrs })
}

/// Options that are a map, each as the attribute that `attr` makes of its name and its number.
pub fn attrs(op: &Op, attr: fn(&str, f64) -> Attr) -> Result<Attrs> {
    let options = flexbuffer::numbers(&op.custom_options).ok_or_else(flexbuffer::invalid)?;
    let entry = |(key, number): (&[u8], Option<f64>)| {
        let key = str::from_utf8(key).map_err(|_| damaged("the name of an option is not text"))?;
        // No op takes a text, so it is refused whether it is read or not.
        Ok((key.to_owned(), number.map_or(Attr::Text(String::new()), |number| attr(key, number))))
    };
    options.into_iter().map(entry).collect()
}

/// The options are the attributes, and LiteRT takes whole hertz.
pub fn audio<'a>(name: &str, op: &Op<'a>) -> Result<Vec<Value<'a>>> {
    let attrs = attrs(op, |key, number| match key.ends_with("_limit") {
        true => Attr::Float(number.trunc() as f32),
        false => Attr::Int(number as i64),
    })?;
    ops::apply_node(name, &Call { builder: op.builder, inputs: op.inputs.clone(), attrs })
}
