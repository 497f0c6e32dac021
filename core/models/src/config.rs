//! `config.json`. A setting that is absent or null has the default of transformers' class, which its reader gives.

use serde_json::{Map, Value};
use tensorweft_graph::{Error, ErrorKind, Result};

/// No size of a real model comes near it, and products of two stay far from overflow.
pub(crate) const LARGEST_COUNT: usize = 1 << 24;

/// Reads JSON as Python writes it. `Infinity` and `NaN` become strings, so they are refused only where they are read.
pub fn parse_json(bytes: &[u8]) -> Result<Value> {
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut strict = Vec::with_capacity(rest.len());
    let mut in_string = false;
    while let Some(&first) = rest.first() {
        let word = ["Infinity", "-Infinity", "NaN"].into_iter().find(|word| rest.starts_with(word.as_bytes()));
        let taken = match word {
            Some(word) if !in_string => {
                strict.extend(format!("\"{word}\"").bytes());
                word.len()
            }
            _ => {
                in_string ^= first == b'"';
                let len = if first == b'\\' { rest.len().min(2) } else { 1 };
                strict.extend(&rest[..len]);
                len
            }
        };
        rest = &rest[taken..];
    }
    serde_json::from_slice(&strict).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("it is not JSON: {cause}"))
            .with_help("correct the file, which must be JSON in UTF-8, or download it again")
    })
}

/// One object of the file.
#[derive(Clone, Default)]
pub(crate) struct Config {
    /// The keys that lead to it, each with a dot after it.
    path: String,
    pub(crate) settings: Map<String, Value>,
}

impl Config {
    pub(crate) fn new(file: Value) -> Result<Self> {
        match file {
            Value::Object(settings) => Ok(Self { path: String::new(), settings }),
            _ => Err(Error::new(ErrorKind::InvalidFile, "config.json is not a JSON object")
                .with_help("use the file that transformers saved")),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Value> {
        self.settings.get(key).filter(|value| !value.is_null())
    }

    fn read<'a, T>(&'a self, key: &str, kind: &str, parse: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let wrong = |value: &Value| {
            Error::new(ErrorKind::InvalidFile, format!("config.json has {value} for {}{key}", self.path))
                .with_help(format!("it must be {kind}"))
        };
        self.get(key).map(|value| parse(value).ok_or_else(|| wrong(value))).transpose()
    }

    /// A whole number from 0 on, such as a token's id.
    pub(crate) fn optional_index(&self, key: &str) -> Result<Option<usize>> {
        self.read(key, "a whole number", index)
    }

    pub(crate) fn index(&self, key: &str, default: usize) -> Result<usize> {
        Ok(self.optional_index(key)?.unwrap_or(default))
    }

    /// A whole number from 1 on.
    pub(crate) fn optional_count(&self, key: &str) -> Result<Option<usize>> {
        self.read(key, "a whole number above 0", count)
    }

    pub(crate) fn count(&self, key: &str, default: usize) -> Result<usize> {
        Ok(self.optional_count(key)?.unwrap_or(default))
    }

    /// A count for which null means none.
    pub(crate) fn nullable_count(&self, key: &str, default: usize) -> Result<Option<usize>> {
        if self.settings.contains_key(key) { self.optional_count(key) } else { Ok(Some(default)) }
    }

    pub(crate) fn counts(&self, key: &str, default: &[usize]) -> Result<Vec<usize>> {
        let all = |value: &Value| value.as_array()?.iter().map(count).collect();
        Ok(self.read(key, "a list of whole numbers above 0", all)?.unwrap_or_else(|| default.to_vec()))
    }

    /// A height and a width, or one number for both.
    pub(crate) fn pair(&self, key: &str, default: usize) -> Result<[usize; 2]> {
        let both = |value: &Value| match value.as_array().map(Vec::as_slice) {
            Some([height, width]) => Some([count(height)?, count(width)?]),
            _ => count(value).map(|side| [side; 2]),
        };
        Ok(self.read(key, "one or two whole numbers above 0", both)?.unwrap_or([default; 2]))
    }

    pub(crate) fn optional_number(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, "a number above 0", |value| value.as_f64().filter(|&number| number > 0.0))
    }

    pub(crate) fn number(&self, key: &str, default: f64) -> Result<f64> {
        Ok(self.optional_number(key)?.unwrap_or(default))
    }

    pub(crate) fn numbers(&self, key: &str) -> Result<Option<Vec<f64>>> {
        let positive = |value: &Value| value.as_f64().filter(|&number| number > 0.0);
        self.read(key, "a list of numbers above 0", |value| value.as_array()?.iter().map(positive).collect())
    }

    pub(crate) fn epsilon(&self, key: &str, default: f32) -> Result<f32> {
        let epsilon = self.read(key, "a number from 0 on", |value| value.as_f64().filter(|&number| number >= 0.0))?;
        Ok(epsilon.map_or(default, |epsilon| epsilon as f32))
    }

    /// A rate of dropout.
    pub(crate) fn rate(&self, key: &str, default: f64) -> Result<f64> {
        let share = |value: &Value| value.as_f64().filter(|rate| (0.0..1.0).contains(rate));
        Ok(self.read(key, "a number from 0 up to 1", share)?.unwrap_or(default))
    }

    pub(crate) fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.read(key, "true or false", Value::as_bool)?.unwrap_or(default))
    }

    pub(crate) fn text<'a>(&'a self, key: &str, default: &'a str) -> Result<&'a str> {
        Ok(self.read(key, "a string", Value::as_str)?.unwrap_or(default))
    }

    pub(crate) fn texts(&self, key: &str) -> Result<Option<Vec<&str>>> {
        self.read(key, "a list of strings", |value| value.as_array()?.iter().map(Value::as_str).collect())
    }

    /// An object within this one. It is empty if it is absent.
    pub(crate) fn section(&self, key: &str) -> Result<Self> {
        let settings = self.read(key, "an object", Value::as_object)?.cloned().unwrap_or_default();
        Ok(Self { path: format!("{}{key}.", self.path), settings })
    }

    /// Refuses any value but the one that is implemented.
    pub(crate) fn require(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let implemented = implemented.into();
        let is_same = |value: &Value| {
            *value == implemented || value.as_f64().is_some_and(|number| Some(number) == implemented.as_f64())
        };
        if self.get(key).is_none_or(is_same) { Ok(()) } else { Err(self.unsupported(key)) }
    }

    /// The error for a setting that would change the result.
    pub(crate) fn unsupported(&self, key: &str) -> Error {
        let value = self.settings.get(key).unwrap_or(&Value::Null);
        Error::unsupported(format!("config.json has {value} for {}{key}, which is not implemented", self.path))
            .with_help(USE_AN_EXPORT)
    }
}

pub(crate) const USE_AN_EXPORT: &str = "use the model's ONNX export, which `optimum-cli export onnx` makes";

fn index(value: &Value) -> Option<usize> {
    let number = value.as_f64().filter(|number| number.fract() == 0.0)?;
    (0.0..=LARGEST_COUNT as f64).contains(&number).then_some(number as usize)
}

fn count(value: &Value) -> Option<usize> {
    index(value).filter(|&count| count > 0)
}
