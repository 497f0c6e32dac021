//! The values of a GGUF file's metadata.

use std::fmt;

use tensorweft_graph::Bytes;

pub(super) const TEXT: u32 = 8;
pub(super) const LIST: u32 = 9;

#[derive(Clone)]
pub enum Metadatum {
    Integer(i128),
    Float(f64),
    Bool(bool),
    Text(String),
    List(List),
}

/// It stays in the file until it is read: a vocabulary is large, and most runs read it once.
#[derive(Clone)]
pub struct List {
    pub(super) kind: u32,
    pub(super) bytes: Bytes,
}

/// Of a type that is a number or a bool.
pub(super) fn size_of_kind(kind: u32) -> Option<usize> {
    match kind {
        0 | 1 | 7 => Some(1),
        2 | 3 => Some(2),
        4..=6 => Some(4),
        10..=12 => Some(8),
        _ => None,
    }
}

/// `bytes` has the size of `kind`.
pub(super) fn scalar(kind: u32, bytes: &[u8]) -> Metadatum {
    let bits = bytes.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    let unused = 64 - 8 * bytes.len();
    match kind {
        1 | 3 | 5 | 11 => Metadatum::Integer(((bits << unused).cast_signed() >> unused).into()),
        6 => Metadatum::Float(f32::from_bits(bits as u32).into()),
        7 => Metadatum::Bool(bits != 0),
        12 => Metadatum::Float(f64::from_bits(bits)),
        _ => Metadatum::Integer(bits.into()),
    }
}

impl Metadatum {
    pub fn as_whole(&self) -> Option<u64> {
        if let Self::Integer(number) = *self { number.try_into().ok() } else { None }
    }

    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = *self { Some(flag) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_numbers(&self) -> Option<Vec<f64>> {
        let Self::List(List { kind, bytes }) = self else { return None };
        bytes.clone().chunks_exact(size_of_kind(*kind)?).map(|item| scalar(*kind, item).as_number()).collect()
    }

    pub fn as_texts(&self) -> Option<Vec<String>> {
        let Self::List(List { kind: TEXT, bytes }) = self else { return None };
        // A clone, so that a copy of a remote file's bytes does not stay.
        let bytes = bytes.clone();
        let (mut rest, mut texts) = (&bytes[..], Vec::new());
        while let Some((&len, after)) = rest.split_first_chunk() {
            let (text, after) = after.split_at_checked(u64::from_le_bytes(len) as usize)?;
            texts.push(String::from_utf8_lossy(text).into_owned());
            rest = after;
        }
        bytes.release();
        Some(texts)
    }
}

impl fmt::Display for Metadatum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
            Self::Text(text) => write!(f, "{:?}", text.chars().take(80).collect::<String>()),
            Self::List(_) => f.write_str("a list"),
        }
    }
}
