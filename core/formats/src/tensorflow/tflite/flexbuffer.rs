//! The options of a custom op, which are FlexBuffers. Their root is at the end, and their offsets point backwards.

use std::collections::HashMap;
use std::ops::Range;

use tensorweft_graph::Error;

use crate::diagnose::damaged;

const INT: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const TEXT: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const BOOL: u8 = 26;

/// Far more than any op has.
const MAX_ENTRIES: usize = 256;

pub fn invalid() -> Error {
    damaged("its options are not valid")
}

fn word(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let field = bytes.get(at..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
    Some(field.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
}

fn follow(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    at.checked_sub(word(bytes, at, width)?.try_into().ok()?)
}

/// Where the values of a root of this type start, and their width.
fn root(bytes: &[u8], kind: u8) -> Option<(usize, usize)> {
    // A type's byte has the width of what the value points at in its low bits.
    let (rest, &[packed_type, width]) =
        bytes.split_last_chunk().filter(|(_, [packed_type, _])| packed_type >> 2 == kind)?;
    Some((follow(bytes, rest.len().checked_sub(width.into())?, width.into())?, 1 << (packed_type & 3)))
}

/// Where a vector has the text at `position`. Both open with their lengths, and the types come after the vector.
pub fn text(bytes: &[u8], position: usize) -> Option<Range<usize>> {
    let length = |at: usize, width: usize| usize::try_from(word(bytes, at.checked_sub(width)?, width)?).ok();
    let (values, width) = root(bytes, VECTOR)?;
    let count = length(values, width).filter(|count| (position + 1..=MAX_ENTRIES).contains(count))?;
    let kind = bytes.get(values + count * width + position).filter(|&packed_type| packed_type >> 2 == TEXT)?;
    let start = follow(bytes, values + position * width, width)?;
    Some(start..start.checked_add(length(start, 1 << (kind & 3))?)?)
}

/// The entries, with their values if those are numbers or bools. `None` if it is not a map.
pub fn numbers(bytes: &[u8]) -> Option<HashMap<&[u8], Option<f64>>> {
    let (values, width) = root(bytes, MAP)?;
    // Before the values come the way to the keys, their width, and the count. After them come their types.
    let size = |words: usize| usize::try_from(word(bytes, values.checked_sub(words * width)?, width)?).ok();
    let (keys, key_width) =
        (follow(bytes, values.checked_sub(3 * width)?, width)?, size(2).filter(|&width| width <= 8)?);
    let (count, mut numbers) = (size(1).filter(|&count| count <= MAX_ENTRIES)?, HashMap::new());
    for entry in 0..count {
        let key = bytes[follow(bytes, keys + entry * key_width, key_width)?..].split(|&byte| byte == 0).next()?;
        let (bits, spare) = (word(bytes, values + entry * width, width)?, 64 - 8 * width);
        let number = match (bytes.get(values + count * width + entry)? >> 2, width) {
            (INT, _) => ((bits << spare) as i64 >> spare) as f64,
            (UNSIGNED | BOOL, _) => bits as f64,
            (FLOAT, 4) => f32::from_bits(bits as u32).into(),
            (FLOAT, 8) => f64::from_bits(bits),
            _ => {
                numbers.insert(key, None);
                continue;
            }
        };
        numbers.insert(key, Some(number));
    }
    Some(numbers)
}
