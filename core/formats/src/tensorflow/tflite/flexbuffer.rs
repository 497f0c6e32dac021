//! The options of a custom op, which are a FlexBuffers map. Its root is at the end, and its offsets point backwards.

use std::collections::HashMap;

const INT: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOL: u8 = 26;

/// Far more than any op has.
const MAX_ENTRIES: usize = 256;

fn word(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let own = bytes.get(at..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
    Some(own.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
}

fn follow(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    at.checked_sub(word(bytes, at, width)?.try_into().ok()?)
}

/// The entries that are numbers or bools, or `None` if it is no map.
pub fn numbers(bytes: &[u8]) -> Option<HashMap<&[u8], f64>> {
    // A type's byte has the width of what the value points at in its low bits.
    let (rest, &[root_type, root_width]) = bytes.split_last_chunk().filter(|(_, [own, _])| own >> 2 == MAP)?;
    let (values, width) =
        (follow(bytes, rest.len().checked_sub(root_width.into())?, root_width.into())?, 1 << (root_type & 3));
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
            _ => continue,
        };
        numbers.insert(key, number);
    }
    Some(numbers)
}
