//! JSON as Python reads and writes it, since that is what made the side files and what models saw in training.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer};
use serde::ser::{Serialize, Serializer};
use tensorweft_graph::Error;

use crate::Value;

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(&standard(without_bom(bytes)))
}

/// Python writes `Infinity` and `NaN`, which JSON lacks. They become the largest number and null.
pub fn standard(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (mut changed, mut copied) = (Vec::new(), 0);
    let (mut in_string, mut escaped) = (false, false);
    for (at, &byte) in bytes.iter().enumerate() {
        if in_string {
            in_string = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
            continue;
        }
        in_string = byte == b'"';
        for (word, replacement) in [("Infinity", "1e308"), ("NaN", "null")] {
            if at >= copied && bytes[at..].starts_with(word.as_bytes()) {
                changed.extend([&bytes[copied..at], replacement.as_bytes()].concat());
                copied = at + word.len();
            }
        }
    }
    if copied == 0 { bytes.into() } else { [&changed, &bytes[copied..]].concat().into() }
}

impl FromStr for Value {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.as_bytes()).map_err(|cause| {
            Error::invalid(format!("it is not JSON: {cause}")).with_help("put texts and keys in double quotes")
        })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(i64::try_from(number).map_or(Value::Float(number as f64), Value::Integer))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Value>().transpose()).collect()
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null | Self::Pixels(_) => serializer.serialize_unit(),
            Self::Bool(flag) => flag.serialize(serializer),
            Self::Integer(number) => number.serialize(serializer),
            Self::Float(number) => number.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(key, value)| (key, value))),
            Self::Bytes(bytes) => bytes.serialize(serializer),
            Self::Array { shape, values } => Nested { shape, values }.serialize(serializer),
        }
    }
}

struct Nested<'a> {
    shape: &'a [usize],
    values: &'a [f32],
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self.shape {
            [] => self.values.first().serialize(serializer),
            [_] => self.values.serialize(serializer),
            [rows, ref shape @ ..] => {
                let each = self.values.len() / rows.max(1);
                let row = |at: usize| Nested { shape, values: &self.values[at * each..][..each] };
                serializer.collect_seq((0..rows).map(row))
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if f.alternate() { serde_json::to_string_pretty(self) } else { serde_json::to_string(self) };
        f.write_str(&text.map_err(|_| fmt::Error)?)
    }
}

/// The arguments of Python's `json.dumps`.
pub struct Dumps {
    pub ensure_ascii: bool,
    pub indent: Option<String>,
    pub item_separator: String,
    pub key_separator: String,
    pub sort_keys: bool,
}

impl Dumps {
    pub fn write(&self, value: &Value, depth: usize, out: &mut String) {
        match value {
            Value::List(items) => {
                self.container(['[', ']'], items.iter().map(|item| (None, item)).collect(), depth, out)
            }
            Value::Map(entries) => {
                let mut entries: Vec<_> = entries.iter().map(|(key, value)| (Some(key.as_str()), value)).collect();
                if self.sort_keys {
                    entries.sort_by_key(|(key, _)| *key);
                }
                self.container(['{', '}'], entries, depth, out);
            }
            Value::Float(number) => out.push_str(&python_float(*number)),
            _ if !self.ensure_ascii => out.push_str(&value.to_string()),
            _ => {
                for unit in value.to_string().encode_utf16() {
                    _ = if unit < 127 { out.write_char(char::from(unit as u8)) } else { write!(out, "\\u{unit:04x}") };
                }
            }
        }
    }

    fn container(
        &self,
        [open, close]: [char; 2],
        entries: Vec<(Option<&str>, &Value)>,
        depth: usize,
        out: &mut String,
    ) {
        let new_line =
            |depth| self.indent.as_ref().map_or(String::new(), |indent| format!("\n{}", indent.repeat(depth)));
        out.push(open);
        for (position, (key, value)) in entries.iter().enumerate() {
            if position > 0 {
                out.push_str(&self.item_separator);
            }
            out.push_str(&new_line(depth + 1));
            if let Some(key) = *key {
                self.write(&key.into(), depth, out);
                out.push_str(&self.key_separator);
            }
            self.write(value, depth + 1, out);
        }
        if !entries.is_empty() {
            out.push_str(&new_line(depth));
        }
        out.push(close);
    }
}

/// Rust's debug form changes to an exponent where Python does, but Python gives that a sign and two digits.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_numbers_are_read_and_texts_are_left_alone() {
        let value: Value = r#"{"z": [-Infinity, NaN], "a": "NaN \" Infinity\\", "b": Infinity}"#.parse().unwrap();
        let expected = [("z", [Value::Float(-1e308), Value::Null].into()), ("a", "NaN \" Infinity\\".into())];
        assert_eq!(value, Value::map(expected.into_iter().chain([("b", 1e308.into())])));
    }

    #[test]
    fn an_array_is_nested_lists() {
        assert_eq!(Value::Array { shape: vec![2, 1], values: vec![0.1, 2.0] }.to_string(), "[[0.1],[2.0]]");
    }
}
