//! Named values, of a side file or of a call, read with their types. What nobody has read can be refused.

use std::sync::Mutex;

use tensorweft_graph::{Error, ErrorKind, Result};

use crate::Value;

#[derive(Debug)]
pub struct Settings {
    /// The side file's name. `None` for a call's options.
    file: Option<String>,
    value: Value,
    /// Only a call's options are tracked.
    asked: Mutex<Vec<String>>,
}

/// A type that a setting may have.
pub trait Setting: Sized {
    fn expected() -> String;
    fn read(value: &Value) -> Option<Self>;
}

impl Settings {
    pub fn of_file(name: &str, value: Value) -> Self {
        Self { file: Some(name.into()), value, asked: Mutex::default() }
    }

    pub fn of_call(value: Value) -> Result<Self> {
        if !matches!(value, Value::Null | Value::Map(_)) {
            return Err(Error::invalid(format!("the options are {}", value.shown()))
                .with_help("give them by name, as in {\"top_k\": 3}"));
        }
        Ok(Self { file: None, value, asked: Mutex::default() })
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn file(&self) -> &str {
        self.file.as_deref().unwrap_or_default()
    }

    /// Whether the file exists.
    pub fn is_present(&self) -> bool {
        self.value != Value::Null
    }

    /// The map under a key of a file.
    pub fn section(&self, key: &str) -> Self {
        Self::of_file(self.file(), self.value[key].clone())
    }

    /// These settings, and those of `defaults` that they lack.
    pub fn over(&self, defaults: &Value) -> Self {
        let entries = [defaults, &self.value].into_iter().filter_map(Value::as_map).flatten().cloned();
        Self { file: self.file.clone(), value: Value::map(entries), asked: Mutex::default() }
    }

    /// Unlike [`Settings::get`], it tells null from absent.
    pub fn raw(&self, key: &str) -> Option<&Value> {
        if self.file.is_none() {
            self.asked.lock().expect("no holder panics").push(key.into());
        }
        self.value.get(key)
    }

    pub fn get<T: Setting>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.raw(key).filter(|value| **value != Value::Null) else { return Ok(None) };
        T::read(value).map(Some).ok_or_else(|| self.wrong(key, &T::expected()))
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    pub fn require<T: Setting>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.wrong(key, &T::expected()))
    }

    /// A number above zero.
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        match self.get(key)? {
            Some(0) => Err(self.wrong(key, "1 or more")),
            count => Ok(count),
        }
    }

    /// What goes with the name that the setting has, in any case.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.get::<String>(key)? else { return Ok(None) };
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        let names: Vec<String> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
        found.map(|&(_, choice)| Some(choice)).ok_or_else(|| self.wrong(key, &format!("one of {}", names.join(", "))))
    }

    pub fn wrong(&self, key: &str, expected: &str) -> Error {
        let state = self.value.get(key).map_or("missing".into(), Value::shown);
        match &self.file {
            Some(file) => Error::new(ErrorKind::InvalidFile, format!("{key} in {file} is {state}"))
                .with_help(format!("it must be {expected}; correct the file, or download it again")),
            None => Error::invalid(format!("the option {key} is {state}")).with_help(format!("give {expected}")),
        }
    }

    /// For a setting that would change the result.
    pub fn unsupported(&self, key: &str, help: &str) -> Error {
        let setting = format!("{key} = {}", self.value[key].shown());
        let setting = self.file.as_ref().map_or(format!("the option {setting}"), |file| format!("{setting} in {file}"));
        Error::unsupported(format!("{setting} is not supported")).with_help(help)
    }

    /// Refuses each of `keys` that is set to anything but false or zero.
    pub fn refuse_if_on(&self, keys: &[&str], help: &str) -> Result<()> {
        let is_on = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::List(items) => !items.is_empty(),
            _ => value.as_f64() != Some(0.0),
        };
        keys.iter().find(|key| is_on(&self.value[**key])).map_or(Ok(()), |key| Err(self.unsupported(key, help)))
    }

    /// Refuses the options that have not been read.
    pub fn finish(&self) -> Result<()> {
        let mut asked = self.asked.lock().expect("no holder panics");
        let entries = self.value.as_map().unwrap_or_default();
        let Some((unread, _)) = entries.iter().find(|(key, value)| !asked.contains(key) && *value != Value::Null)
        else {
            return Ok(());
        };
        asked.sort();
        asked.dedup();
        Err(Error::unsupported(format!("the option {unread} is not supported here"))
            .with_help(format!("the options are {}", asked.join(", "))))
    }
}

macro_rules! setting {
    ($($type:ty, $expected:literal, |$value:ident| $read:expr;)*) => {$(
        impl Setting for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn read($value: &Value) -> Option<Self> {
                $read
            }
        }
    )*};
}

setting! {
    Value, "a value", |value| Some(value.clone());
    bool, "true or false", |value| if let Value::Bool(flag) = value { Some(*flag) } else { None };
    String, "a text", |value| value.as_str().map(String::from);
    f64, "a number", |value| value.as_f64().filter(|number| number.is_finite());
    // A limit of 1e30, which means none, becomes the largest.
    usize, "a whole number from 0", |value| whole(value).map(|number| number as usize);
    u32, "a whole number from 0", |value| whole(value).and_then(|number| number.try_into().ok());
    u64, "a whole number from 0", |value| whole(value);
}

/// Python takes `6.0` for 6.
fn whole(value: &Value) -> Option<u64> {
    match *value {
        Value::Integer(number) => number.try_into().ok(),
        Value::Float(number) if number >= 0.0 && number.fract() == 0.0 => Some(number as u64),
        _ => None,
    }
}

/// One value is a list of one.
impl<T: Setting> Setting for Vec<T> {
    fn expected() -> String {
        format!("{}, or a list of such", T::expected())
    }

    fn read(value: &Value) -> Option<Self> {
        value.as_list().unwrap_or(std::slice::from_ref(value)).iter().map(T::read).collect()
    }
}
