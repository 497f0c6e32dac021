//! What a pipeline takes and gives, and what a side file holds.

use std::ops::Index;

use tensorweft_formats::image::Pixels;

/// JSON whose maps keep their order, with room for files, pictures and arrays. It is parsed from JSON, and displays as
/// JSON; `{:#}` indents. Indexing gives `Null` for what is not there.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Python's `None`.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// Any other number.
    Float(f64),
    /// A text, or the path of a picture or a recording.
    Text(String),
    /// A batch of inputs, their results, or a chat's messages.
    List(Vec<Value>),
    /// Values by name, in order.
    Map(Vec<(String, Value)>),
    /// The content of a picture's or a recording's file.
    Bytes(Vec<u8>),
    /// Embeddings, or the samples of a recording. In JSON it is nested lists.
    Array {
        /// The size of each axis.
        shape: Vec<usize>,
        /// The elements, row by row.
        values: Vec<f32>,
    },
    #[doc(hidden)]
    Pixels(Pixels),
}

static NULL: Value = Value::Null;

impl Value {
    /// A map of these entries.
    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    /// The text, if it is one.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The number, if it is one.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// The items, if it is a list.
    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    /// The entries, if it is a map.
    pub fn as_map(&self) -> Option<&[(String, Value)]> {
        if let Self::Map(entries) = self { Some(entries) } else { None }
    }

    /// The elements, if it is an array.
    pub fn as_floats(&self) -> Option<&[f32]> {
        if let Self::Array { values, .. } = self { Some(values) } else { None }
    }

    /// The value of a key, if it is a map that has that key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// A short form for messages.
    pub(crate) fn shown(&self) -> String {
        const MOST_CHARACTERS: usize = 60;
        match self {
            Self::Bytes(bytes) => format!("{} bytes", bytes.len()),
            Self::Array { shape, .. } => format!("an array of shape {shape:?}"),
            Self::Pixels(_) => "a picture".into(),
            _ => {
                let text = self.to_string();
                match text.char_indices().nth(MOST_CHARACTERS) {
                    Some((end, _)) => format!("{}...", &text[..end]),
                    None => text,
                }
            }
        }
    }
}

impl Index<&str> for Value {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&NULL)
    }
}

impl Index<usize> for Value {
    type Output = Value;

    fn index(&self, position: usize) -> &Value {
        self.as_list().and_then(|items| items.get(position)).unwrap_or(&NULL)
    }
}

macro_rules! from {
    ($($source:ty => |$name:ident| $value:expr),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from($name: $source) -> Self {
                $value
            }
        }
    )*};
}

from! {
    bool => |flag| Self::Bool(flag),
    i32 => |number| Self::Integer(number.into()),
    i64 => |number| Self::Integer(number),
    u32 => |number| Self::Integer(number.into()),
    usize => |number| i64::try_from(number).map_or(Self::Float(number as f64), Self::Integer),
    f32 => |number| Self::Float(number.into()),
    f64 => |number| Self::Float(number),
    &str => |text| Self::Text(text.into()),
    String => |text| Self::Text(text),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
