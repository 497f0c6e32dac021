//! Finds the elements that are not zero, and those that differ. The sizes of the results depend on values, so the host
//! does it, on arrays.

use tensorweft_graph::{Array, DType, Result, Scalar, ensure_room};

/// The key of each NaN.
const NOT_A_NUMBER: u64 = u64::MAX;

/// The row-major positions of the elements that are not zero.
pub fn nonzero_positions(x: &Array) -> Result<Vec<i64>> {
    let x = x.unpacked();
    let converted: Vec<u8>;
    let truths: &[u8] = match x.dtype() {
        DType::Bool => x.bytes(),
        _ => {
            converted = x.scalars().map(|element| element.is_true().into()).collect();
            &converted
        }
    };
    let count = truths.chunks(255).map(|chunk| usize::from(chunk.iter().sum::<u8>())).sum::<usize>();
    ensure_room(count.saturating_mul(size_of::<i64>()))?;
    // Each position is stored, and kept only if it counts: a branch would be mispredicted half of the time.
    let mut positions = vec![0; count + 1];
    let mut found = 0;
    for (chunk, first) in truths.chunks(64).zip((0..).step_by(64)) {
        if chunk.iter().fold(0, |any, truth| any | truth) != 0 {
            for (&truth, position) in chunk.iter().zip(first..) {
                positions[found] = position;
                found += usize::from(truth);
            }
        }
    }
    positions.truncate(count);
    Ok(positions)
}

/// The i64 `[rank, count]` coordinates of the elements that are not zero. A scalar counts as a vector of one.
pub fn nonzero(x: &Array) -> Result<Array> {
    let mut coordinates = nonzero_positions(x)?;
    let count = coordinates.len();
    let rank = x.shape().len().max(1);
    ensure_room(count.saturating_mul(rank * size_of::<i64>()))?;
    coordinates.resize(count * rank, 0);
    let (positions, inner) = coordinates.split_at_mut(count);
    for (axis, out) in inner.chunks_exact_mut(count.max(1)).enumerate().rev() {
        let size = x.shape()[axis + 1] as i64;
        // Positions rise, so a division is needed only where a line ends.
        let mut line = 0;
        for (position, out) in positions.iter_mut().zip(out) {
            if *position >= (line + 1) * size {
                line = *position / size;
            }
            *out = *position - line * size;
            *position = line;
        }
    }
    Array::from_vec(coordinates, &[rank, count])
}

/// The distinct items of a list, in rising order.
#[derive(Default)]
pub struct Distinct {
    /// Where each first stands in the list.
    pub firsts: Vec<i64>,
    pub counts: Vec<i64>,
    /// Which of them each item of the list is.
    pub inverse: Vec<i64>,
}

/// Numbers in the order of the elements, in which the zeros are equal and NaN is the greatest.
pub fn sort_keys(x: &Array) -> Vec<u64> {
    const SIGN: u64 = 1 << 63;
    let of_float = |x: f64| match (x + 0.0).to_bits() {
        _ if x.is_nan() => NOT_A_NUMBER,
        bits if bits & SIGN == 0 => bits | SIGN,
        bits => !bits,
    };
    match x.dtype() {
        DType::F32 => x.raw::<f32>().iter().map(|&x| of_float(x.into())).collect(),
        DType::F64 => x.raw::<f64>().iter().map(|&x| of_float(x)).collect(),
        DType::I32 => x.raw::<i32>().iter().map(|&x| x as u64 ^ SIGN).collect(),
        DType::I64 => x.raw::<i64>().iter().map(|&x| x as u64 ^ SIGN).collect(),
        DType::U8 | DType::Bool => x.bytes().iter().map(|&x| x.into()).collect(),
        DType::U64 => x.raw::<u64>().to_vec(),
        _ => {
            let key = |element| match element {
                Scalar::Float(x) => of_float(x),
                Scalar::Int(x) => x as u64 ^ SIGN,
            };
            x.unpacked().scalars().map(key).collect()
        }
    }
}

/// Of `count` items, whose [`sort_keys`] lie one after another. With `nan_differs`, an item with a NaN equals none.
pub fn distinct(keys: &[u64], count: usize, nan_differs: bool) -> Distinct {
    let width = keys.len() / count.max(1);
    let (least, greatest) =
        keys.iter().fold((u64::MAX, 0), |(least, greatest), &key| (key.min(least), key.max(greatest)));
    if width == 1 && greatest - least <= 2 * count as u64 && !(nan_differs && greatest == NOT_A_NUMBER) {
        return by_counting(keys, least, (greatest - least) as usize + 1);
    }
    let item = |position: usize| &keys[position * width..][..width];
    let mut order: Vec<(u64, usize)> = (0..count).map(|at| (item(at).first().copied().unwrap_or(0), at)).collect();
    order.sort_unstable_by(|a, b| {
        a.0.cmp(&b.0)
            .then_with(|| if width > 1 { item(a.1).cmp(item(b.1)) } else { std::cmp::Ordering::Equal })
            .then(a.1.cmp(&b.1))
    });
    let is_same = |a: &(u64, usize), b: &(u64, usize)| match width {
        1 => a.0 == b.0 && !(nan_differs && a.0 == NOT_A_NUMBER),
        _ => item(a.1) == item(b.1) && !(nan_differs && item(a.1).contains(&NOT_A_NUMBER)),
    };
    let mut found = Distinct { inverse: vec![0; count], ..Distinct::default() };
    for (group, number) in order.chunk_by(is_same).zip(0..) {
        found.firsts.push(group[0].1 as i64);
        found.counts.push(group.len() as i64);
        group.iter().for_each(|&(_, position)| found.inverse[position] = number);
    }
    found
}

/// For keys that lie within a short `span` from the `least`.
fn by_counting(keys: &[u64], least: u64, span: usize) -> Distinct {
    let mut tallies = vec![[0i64; 2]; span];
    for (position, key) in keys.iter().enumerate().rev() {
        let [count, first] = &mut tallies[(key - least) as usize];
        *count += 1;
        *first = position as i64;
    }
    let mut found = Distinct::default();
    let mut numbers = Vec::with_capacity(span);
    for [count, first] in tallies {
        numbers.push(found.firsts.len() as i64);
        if count > 0 {
            found.firsts.push(first);
            found.counts.push(count);
        }
    }
    found.inverse = keys.iter().map(|key| numbers[(key - least) as usize]).collect();
    found
}
