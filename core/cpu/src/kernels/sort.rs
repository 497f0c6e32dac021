//! Radix sort from the most significant digit. A digit is a share of the range that the keys at hand span, so a few
//! levels do for any dtype. Threads share a long row by its first digit.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::context::{Context, Scratch, Shared, share};
use crate::simd::Simd;

/// A key above its position, so that no two are equal.
pub type Entry = u128;

/// Up to this many entries are sorted by insertion.
const FEW: usize = 24;
/// Counts of so many digits stay in a core's own cache.
const DIGIT_BITS: u32 = 14;
/// A long row's first digit is finer, since floats crowd into a few exponents. Its neighbouring values share a bucket.
const FIRST_DIGIT_BITS: u32 = 16;
/// What a bucket holds at least. Buckets are few enough to be filled side by side.
const MIN_BUCKET: usize = 2048;
const MOST_BUCKETS: usize = 512;
/// Each part of a long row has counts of its own.
const MOST_PARTS: usize = 8;

#[inline(always)]
pub fn entry(key: u64, position: usize) -> Entry {
    Entry::from(key) << 64 | position as Entry
}

#[inline(always)]
pub fn key_of(entry: Entry) -> u64 {
    (entry >> 64) as u64
}

#[derive(Clone, Copy)]
struct Digits {
    least: u64,
    shift: u32,
    count: usize,
}

impl Digits {
    #[inline(always)]
    fn spanning(keys: impl Iterator<Item = u64>, bits: u32) -> Self {
        let [least, greatest] = extremes(keys);
        let shift = (u64::BITS - (greatest - least).leading_zeros()).saturating_sub(bits);
        Self { least, shift, count: ((greatest - least) >> shift) as usize + 1 }
    }

    #[inline(always)]
    fn of(self, key: u64) -> usize {
        ((key - self.least) >> self.shift) as usize
    }
}

#[inline(always)]
fn extremes(keys: impl Iterator<Item = u64>) -> [u64; 2] {
    keys.fold([u64::MAX, 0], |[least, greatest], key| [least.min(key), greatest.max(key)])
}

/// `spare` is as long as `entries`.
pub fn sort(entries: &mut [Entry], spare: &mut [Entry]) {
    if entries.len() > FEW {
        distribute(entries, spare);
    }
    // Each is now within a few places of its own.
    for next in 1..entries.len() {
        let entry = entries[next];
        let mut at = next;
        while at > 0 && entries[at - 1] > entry {
            entries[at] = entries[at - 1];
            at -= 1;
        }
        entries[at] = entry;
    }
}

/// Sorts, except within runs of up to [`FEW`].
fn distribute(entries: &mut [Entry], spare: &mut [Entry]) {
    let bits = (entries.len().ilog2() + 2).min(DIGIT_BITS);
    let digits = Digits::spanning(entries.iter().copied().map(key_of), bits);
    if digits.count == 1 || u32::try_from(entries.len()).is_err() {
        return entries.sort_unstable();
    }
    let mut ends = vec![0u32; digits.count];
    for (&entry, copy) in entries.iter().zip(&mut *spare) {
        ends[digits.of(key_of(entry))] += 1;
        *copy = entry;
    }
    let mut crowded = Vec::new();
    let mut start = 0;
    for end in &mut ends {
        let count = std::mem::replace(end, start);
        if count as usize > FEW {
            crowded.push(start as usize..(start + count) as usize);
        }
        start += count;
    }
    for &entry in &spare[..entries.len()] {
        let end = &mut ends[digits.of(key_of(entry))];
        entries[*end as usize] = entry;
        *end += 1;
    }
    crowded.into_iter().for_each(|run| distribute(&mut entries[run], spare));
}

/// Sorts the positions of `keys` on all threads, by way of `entries`, which is as long. `store` is given runs that make
/// up the first `wanted`, each with the rank of its first.
pub fn sort_long_row<S: Simd>(
    context: &Context<S>,
    keys: &[u64],
    entries: &mut [Entry],
    wanted: usize,
    store: impl Fn(usize, &[Entry], &mut Scratch) + Sync,
) {
    let parts = context.pool.threads().min(MOST_PARTS);
    let part = |number: usize| share(keys.len(), parts, number);
    let mut bounds = vec![0; 2 * parts];
    for_each_part(context, &mut bounds, 2, |number, bounds| {
        let keys = keys[part(number)].iter().copied();
        bounds.copy_from_slice(&context.simd.run(
            #[inline(always)]
            || extremes(keys),
        ));
    });
    let digits =
        Digits::spanning(bounds.into_iter(), FIRST_DIGIT_BITS.min(keys.len().ilog2().saturating_sub(3)).max(1));
    let mut counts = vec![0usize; parts * digits.count];
    for_each_part(context, &mut counts, digits.count, |number, counts| {
        keys[part(number)].iter().for_each(|&key| counts[digits.of(key)] += 1)
    });

    let Buckets { of_digits, ranks, mut starts } = Buckets::new(&counts, parts, keys.len());
    let entries = Shared::new(entries);
    for_each_part(context, &mut starts, ranks.len(), |number, starts| {
        for (&key, position) in keys[part(number)].iter().zip(part(number)) {
            let start = &mut starts[usize::from(of_digits[digits.of(key)])];
            // SAFETY: the counts give each part its own run of each bucket.
            unsafe { entries.part(*start, 1).as_mut_slice()[0] = entry(key, position) };
            *start += 1;
        }
    });
    context.for_each(ranks.partition_point(|ranks| ranks.start < wanted), |bucket, scratch| {
        let ranks = &ranks[bucket];
        // SAFETY: buckets are disjoint.
        let bucket = unsafe { entries.part(ranks.start, ranks.len()).as_mut_slice() };
        let [spare] = scratch.floats.take([size_of_val(bucket) / size_of::<f32>()]);
        sort(bucket, bytemuck::cast_slice_mut(spare));
        store(ranks.start, &bucket[..ranks.len().min(wanted - ranks.start)], scratch);
    });
}

/// Calls `body` in parallel with the number and the items of each part of `len`.
fn for_each_part<S: Simd, T: bytemuck::Pod + Send + Sync>(
    context: &Context<S>,
    items: &mut [T],
    len: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    let parts = items.len() / len;
    let items = Shared::new(items);
    // SAFETY: the parts are disjoint.
    context.for_each(parts, |number, _| body(number, unsafe { items.part(number * len, len).as_mut_slice() }));
}

struct Buckets {
    of_digits: Vec<u16>,
    ranks: Vec<Range<usize>>,
    /// By part and then by bucket: where its entries go.
    starts: Vec<usize>,
}

impl Buckets {
    /// `counts` are by part and then by digit, and add up to `total`.
    fn new(counts: &[usize], parts: usize, total: usize) -> Self {
        let digits = counts.len() / parts;
        let least = MIN_BUCKET.max(total / MOST_BUCKETS);
        let mut of_digits = Vec::with_capacity(digits);
        let mut ranks = Vec::new();
        let mut starts = vec![Vec::new(); parts];
        let mut held = [0; MOST_PARTS];
        let mut done = 0;
        for digit in 0..digits {
            of_digits.push(ranks.len() as u16);
            (0..parts).for_each(|part| held[part] += counts[part * digits + digit]);
            if held.iter().sum::<usize>() >= least || digit + 1 == digits {
                let first = done;
                for (starts, held) in starts.iter_mut().zip(&mut held) {
                    starts.push(done);
                    done += std::mem::take(held);
                }
                ranks.push(first..done);
            }
        }
        Self { of_digits, ranks, starts: starts.concat() }
    }
}
