//! Changes one field of a protocol buffer, at any depth and with no schema, and mends the lengths around it.

use fastrand::Rng;
use tensorweft_formats::protobuf::{Writer, message};

use super::{bytes, number};

const DEEPEST: usize = 24;

#[derive(Clone)]
enum Payload {
    Varint(i64),
    Float(f32),
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

type Field = (u64, Payload);

/// False if the file is not a message. With a `donor`, the change is to take a field of that.
pub fn mutate(file: &mut Vec<u8>, donor: Option<&[u8]>, random: &mut Rng) -> bool {
    let Some(mut root) = parse(file, 0) else { return false };
    let donor = donor.and_then(|donor| parse(donor, 0));
    let path = path_to(&root, random.usize(..count(&root)));
    let numbers = path.iter().map(|&(_, number)| number).collect::<Vec<_>>();
    let kin = [donor.as_ref(), Some(&root)].map(|tree| tree.map_or(Vec::new(), |tree| kin(tree, &numbers)));
    let foreign = !kin[0].is_empty();
    let cousin = (*random.choice(&kin[usize::from(!foreign)]).expect("a field is its own kin")).clone();

    let (&(at, _), above) = path.split_last().expect("a field has a position");
    let fields = above.iter().fold(&mut root, |fields, &(at, _)| match &mut fields[at].1 {
        Payload::Message(inner) => inner,
        _ => unreachable!("the path leads through messages"),
    });
    match (if foreign { random.u8(1..3) } else { random.u8(..10) }, &mut fields[at].1) {
        // A node or a port keeps the names that link it, which have the lowest numbers.
        (_, Payload::Message(fields)) if foreign && let Payload::Message(other) = &cousin.1 => {
            let kept: &[u64] = [&[1][..], &[1, 2], &[1, 3], &[8]][random.usize(..4)];
            fields.retain(|(number, _)| kept.contains(number));
            fields.extend(other.iter().filter(|(number, _)| !kept.contains(number)).cloned());
        }
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.insert(at, cousin),
        (2, _) => fields[at] = cousin,
        (_, Payload::Varint(value)) => *value = number(random),
        (_, Payload::Float(value)) => *value = number(random) as f32 / 2.0,
        (3..7, Payload::Bytes(value)) if value.len() >= 4 && !value.iter().all(u8::is_ascii_graphic) => {
            bytes(value, random)
        }
        (3, Payload::Bytes(value)) => value.clear(),
        (4, Payload::Bytes(value)) => bytes(value, random),
        (5, Payload::Bytes(value)) => *value = message().int(1, number(random)).0.split_off(1),
        (3, Payload::Message(inner)) => inner.push((random.u64(1..12), Payload::Varint(number(random)))),
        _ => fields[at] = cousin,
    }
    *file = encode(&root).0;
    true
}

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let encoded = rest.split_off(..=rest.iter().take(10).position(|&byte| byte < 0x80)?)?;
    Some(encoded.iter().rfold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}

fn parse(mut rest: &[u8], depth: usize) -> Option<Vec<Field>> {
    // Some names pass for messages.
    (depth < DEEPEST && !rest.iter().all(u8::is_ascii_graphic)).then_some(())?;
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let key = varint(&mut rest).filter(|key| (1..64).contains(&(key >> 3)))?;
        let payload = match key & 7 {
            0 => Payload::Varint(varint(&mut rest)? as i64),
            2 => {
                let len = varint(&mut rest)? as usize;
                let inner = rest.split_off(..len)?;
                parse(inner, depth + 1).map_or_else(|| Payload::Bytes(inner.to_vec()), Payload::Message)
            }
            5 => Payload::Float(f32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?)),
            _ => return None,
        };
        fields.push((key >> 3, payload));
    }
    Some(fields)
}

fn inner((_, payload): &Field) -> &[Field] {
    if let Payload::Message(inner) = payload { inner } else { &[] }
}

/// At every depth.
fn count(fields: &[Field]) -> usize {
    fields.iter().map(|field| 1 + count(inner(field))).sum()
}

/// The position and number of each field on the way to the one that is `index` in that count.
fn path_to(fields: &[Field], mut index: usize) -> Vec<(usize, u64)> {
    for (at, field) in fields.iter().enumerate() {
        match index.checked_sub(1 + count(inner(field))) {
            Some(further) => index = further,
            None if index == 0 => return vec![(at, field.0)],
            None => return [vec![(at, field.0)], path_to(inner(field), index - 1)].concat(),
        }
    }
    unreachable!("the index is within the count")
}

/// The fields that these numbers lead to.
fn kin<'a>(fields: &'a [Field], numbers: &[u64]) -> Vec<&'a Field> {
    let found = fields.iter().filter(|field| field.0 == numbers[0]);
    if numbers.len() == 1 {
        found.collect()
    } else {
        found.flat_map(|field| kin(inner(field), &numbers[1..])).collect()
    }
}

fn encode(fields: &[Field]) -> Writer {
    fields.iter().fold(message(), |out, (number, payload)| match payload {
        Payload::Varint(value) => out.int(*number, *value),
        Payload::Float(value) => out.float(*number, *value),
        Payload::Bytes(value) => out.bytes(*number, value),
        Payload::Message(inner) => out.bytes(*number, encode(inner)),
    })
}
