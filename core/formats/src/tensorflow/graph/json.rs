//! A node's attributes in protobuf's JSON form, as TF.js and early Keras 2 write them.

use base64::Engine;
use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use super::proto;
use crate::diagnose::damaged;
use crate::onnx::builder::Sizes;
use crate::tensorflow::call::{Attr, Attrs, unsupported};
use crate::tensorflow::files::list;

pub fn text(json: &Json) -> String {
    json.as_str().unwrap_or_default().to_owned()
}

pub fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flatten()
}

/// A 64-bit integer is written as a string.
fn int(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

/// TF.js has no 64-bit integers, and the converter writes such weights as i32.
pub fn dtype(json: &Json) -> Result<DType> {
    let row = proto::DTYPES.iter().find(|row| Some(row.1) == json.as_str());
    match row.map(|row| Ok(row.2)).or_else(|| json.as_i64().map(proto::dtype)) {
        Some(dtype) => dtype,
        None => unsupported(format!("dtype {}", text(json).trim_start_matches("DT_").to_lowercase().escape_debug())),
    }
}

fn shape(json: &Json) -> Option<Sizes> {
    let size = |axis: &Json| int(&axis["size"]).unwrap_or(0).try_into().ok();
    (json["unknownRank"] != true).then(|| list(&json["dim"]).iter().map(size).collect())
}

/// `kind` is the key that `value` has in an attribute, or in its list.
fn attr(kind: &str, value: &Json) -> Option<Attr> {
    Some(match kind {
        "s" => {
            let bytes = match value.as_str() {
                Some(encoded) => base64::engine::general_purpose::STANDARD.decode(encoded).ok()?,
                None => {
                    value.as_array()?.iter().map(|code| u8::try_from(code.as_u64()?).ok()).collect::<Option<_>>()?
                }
            };
            Attr::Text(String::from_utf8_lossy(&bytes).into_owned())
        }
        "i" => Attr::Int(int(value)?),
        "f" => Attr::Float(value.as_f64().or_else(|| value.as_str()?.parse().ok())? as f32),
        "b" => Attr::Int(value.as_bool()?.into()),
        "type" => Attr::Type(dtype(value)),
        "shape" => Attr::Shape(shape(value)),
        "func" => Attr::Function(text(&value["name"])),
        "list" => {
            let all = entries(value).flat_map(|(kind, values)| list(values).iter().map(|value| attr(kind, value)));
            Attr::List(all.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// `tensor` reads an attribute that is one.
pub fn attrs(node: &Json, tensor: impl Fn(&Json) -> Option<Attr>) -> Result<Attrs> {
    let given = entries(&node["attr"]).filter_map(|(key, value)| Some((key, entries(value).next()?)));
    let read = given.map(|(key, (kind, value))| {
        let parsed = if kind == "tensor" { tensor(value) } else { attr(kind, value) };
        let invalid = || damaged(format!("node {:?}: attribute {key:?} is not valid", text(&node["name"])));
        Ok((key.clone(), parsed.ok_or_else(invalid)?))
    });
    read.collect()
}
