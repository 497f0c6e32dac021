//! The protocol-buffer wire format. Payloads stay slices of the file, and are not read until asked for.

use tensorweft_graph::{Bytes, Error, Result, ensure_room_to_grow};

use crate::diagnose::damaged;
use crate::protobuf::Writer;

/// A key and a length or a number, of up to ten bytes each.
const LONGEST_HEADER: usize = 20;

#[derive(Clone)]
enum Payload {
    Varint(u64),
    /// Length-delimited or of fixed width. A packed list of fixed-width numbers is then the same as its elements joined.
    Bytes(Bytes),
}

/// The fields of one message, by number. Where a single value is given twice, the last counts.
#[derive(Clone)]
pub struct Message(Vec<Field>);

/// Its number, its payload, and where in the message it starts.
type Field = (u64, Payload, usize);

impl Message {
    pub fn parse(bytes: &Bytes) -> Result<Self> {
        let mut fields = Vec::new();
        let mut at = 0;
        while at < bytes.len() {
            ensure_room_to_grow(fields.len(), size_of::<Field>())?;
            // Only the headers are read, so that a remote file's weights stay where they are.
            let header = bytes.peek(at, LONGEST_HEADER);
            let mut rest: &[u8] = &header;
            let key = varint(&mut rest)?;
            let len = match (key >> 3, key & 7) {
                (number @ 1.., 0) => {
                    fields.push((number, Payload::Varint(varint(&mut rest)?), at));
                    at += header.len() - rest.len();
                    continue;
                }
                (1.., 1) => 8,
                (1.., 2) => usize::try_from(varint(&mut rest)?).unwrap_or(usize::MAX),
                (1.., 5) => 4,
                _ => return Err(malformed()),
            };
            let start = at + header.len() - rest.len();
            let payload = bytes.slice(start..start.saturating_add(len)).ok_or_else(|| {
                damaged(format!("it is cut off: a part of {len} bytes has only {} left", bytes.len() - start))
            })?;
            fields.push((key >> 3, Payload::Bytes(payload), at));
            at = start + len;
        }
        Ok(Self(fields))
    }

    fn payloads(&self, number: u64) -> impl Iterator<Item = &Payload> {
        self.0.iter().filter(move |field| field.0 == number).map(|field| &field.1)
    }

    /// About how many bytes it takes in its file.
    pub fn size(&self) -> usize {
        self.0.last().map_or(0, |(_, payload, at)| at + if let Payload::Bytes(last) = payload { last.len() } else { 1 })
    }

    pub fn has(&self, number: u64) -> bool {
        self.payloads(number).next().is_some()
    }

    pub fn int(&self, number: u64) -> Result<Option<i64>> {
        match self.payloads(number).last() {
            None => Ok(None),
            Some(Payload::Varint(value)) => Ok(Some(*value as i64)),
            Some(Payload::Bytes(_)) => Err(malformed()),
        }
    }

    /// A list of varints, packed or not.
    pub fn ints(&self, number: u64) -> Result<Vec<i64>> {
        let mut values = Vec::new();
        for payload in self.payloads(number) {
            match payload {
                Payload::Varint(value) => values.push(*value as i64),
                Payload::Bytes(packed) => {
                    let mut rest: &[u8] = packed;
                    while !rest.is_empty() {
                        ensure_room_to_grow(values.len(), size_of::<i64>())?;
                        values.push(varint(&mut rest)? as i64);
                    }
                }
            }
        }
        Ok(values)
    }

    pub fn blobs(&self, number: u64) -> impl Iterator<Item = Result<&Bytes>> {
        self.payloads(number).map(|payload| match payload {
            Payload::Bytes(bytes) => Ok(bytes),
            Payload::Varint(_) => Err(malformed()),
        })
    }

    pub fn bytes(&self, number: u64) -> Result<Option<&Bytes>> {
        self.blobs(number).last().transpose()
    }

    /// The bytes of a list of fixed-width numbers. One packed run is not copied.
    pub fn joined(&self, number: u64) -> Result<Bytes> {
        match &self.blobs(number).collect::<Result<Vec<_>>>()?[..] {
            &[only] => Ok(only.clone()),
            parts => Ok(Bytes::new(parts.iter().flat_map(|part| part.iter().copied()).collect::<Vec<u8>>())),
        }
    }

    /// An absent string is empty.
    pub fn text(&self, number: u64) -> Result<String> {
        Ok(self.texts(number)?.pop().unwrap_or_default())
    }

    pub fn texts(&self, number: u64) -> Result<Vec<String>> {
        let text = |bytes: &Bytes| String::from_utf8(bytes.to_vec()).map_err(|_| damaged("a name is not UTF-8"));
        self.blobs(number).map(|bytes| text(bytes?)).collect()
    }

    pub fn message(&self, number: u64) -> Result<Option<Message>> {
        self.bytes(number)?.map(Self::parse).transpose()
    }

    pub fn messages(&self, number: u64) -> Result<Vec<Message>> {
        self.blobs(number).map(|bytes| Self::parse(bytes?)).collect()
    }
}

/// The message without its fields of these `numbers`.
pub fn without(bytes: &Bytes, numbers: &[u64]) -> Result<Writer> {
    let fields = Message::parse(bytes)?.0;
    let ends = fields.iter().skip(1).map(|field| field.2).chain([bytes.len()]);
    let kept = fields.iter().zip(ends).filter(|(field, _)| !numbers.contains(&field.0));
    Ok(kept.fold(Writer::default(), |out, (field, end)| out.raw(&bytes.peek(field.2, end - field.2))))
}

pub fn varint(rest: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first().ok_or_else(|| damaged("it is cut off inside a number"))?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed())
}

fn malformed() -> Error {
    damaged("its encoding is not valid")
}
