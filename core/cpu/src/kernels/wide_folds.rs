//! Folds of f64 and of integers, as the interpreter's words. A sum or product of integers is not wrapped to its dtype.

use tensorweft_graph::{DType, ReduceOp};

use crate::simd::Simd;

/// Partial results that are kept apart, whatever the instruction set.
const PARTIALS: usize = 32;

/// Runs `$body` with `$join` as the function that joins two words.
macro_rules! with_join {
    ($simd:ident, $op:ident, $dtype:ident, |$join:ident| $body:expr) => {{
        macro_rules! by {
            ($function:expr) => {{
                let $join = $function;
                $simd.run(
                    #[inline(always)]
                    || $body,
                )
            }};
        }
        macro_rules! floats {
            ($wanted:ident) => {
                by!(|a, b| super::reduce::join(ReduceOp::$wanted, f64::from_bits(a), f64::from_bits(b)).to_bits())
            };
        }
        // This puts integers of either kind in the order of signed ones.
        let flip = u64::from($dtype == DType::U64) << 63;
        match ($op, $dtype == DType::F64) {
            (ReduceOp::Sum | ReduceOp::Mean, true) => floats!(Sum),
            (ReduceOp::Product, true) => floats!(Product),
            (ReduceOp::Min, true) => floats!(Min),
            (ReduceOp::Max, true) => floats!(Max),
            (ReduceOp::Sum | ReduceOp::Mean, false) => by!(u64::wrapping_add),
            (ReduceOp::Product, false) => by!(u64::wrapping_mul),
            (op, false) => {
                let flip = if op == ReduceOp::Min { !flip } else { flip };
                by!(|a: u64, b: u64| ((a ^ flip) as i64).max((b ^ flip) as i64) as u64 ^ flip)
            }
        }
    }};
}

/// Joins each row of `words`, which is as long as `totals`, to those.
pub fn fold_rows<S: Simd>(simd: S, op: ReduceOp, dtype: DType, totals: &mut [u64], words: &[u64]) {
    with_join!(simd, op, dtype, |join| {
        for row in words.chunks(totals.len()) {
            totals.iter_mut().zip(row).for_each(|(total, &word)| *total = join(*total, word));
        }
    })
}

/// Joins all of `words` to `total`.
pub fn fold<S: Simd>(simd: S, op: ReduceOp, dtype: DType, total: u64, words: &[u64]) -> u64 {
    // In another order it could overflow.
    if (op, dtype) == (ReduceOp::Product, DType::F64) {
        return words.iter().fold(f64::from_bits(total), |product, &word| product * f64::from_bits(word)).to_bits();
    }
    with_join!(simd, op, dtype, |join| {
        let (whole, tail) = words.as_chunks::<PARTIALS>();
        let mut total = total;
        if let [first, others @ ..] = whole {
            let mut partials = *first;
            for chunk in others {
                partials.iter_mut().zip(chunk).for_each(|(partial, &word)| *partial = join(*partial, word));
            }
            total = std::hint::black_box(partials).into_iter().fold(total, join);
        }
        tail.iter().copied().fold(total, join)
    })
}

/// Replaces each row of `width` with its running fold.
pub fn scan<S: Simd>(simd: S, op: ReduceOp, dtype: DType, words: &mut [u64], width: usize) {
    with_join!(simd, op, dtype, |join| {
        for row in words.chunks_exact_mut(width) {
            let mut running = row[0];
            for word in &mut row[1..] {
                running = join(running, *word);
                *word = running;
            }
        }
    })
}

/// Makes sums and products of integers valid in their dtype.
pub fn wrap(dtype: DType, words: &mut [u64]) {
    if dtype.size() < 8 {
        let wrap = crate::interpreter::wrapper(dtype);
        words.iter_mut().for_each(|word| *word = wrap(*word as i64));
    }
}
