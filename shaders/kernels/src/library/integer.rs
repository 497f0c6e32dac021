//! Integer arithmetic with signs, from the IR's unsigned ops.

use crate::ir::{Type, Val};

fn sign_bit(x: Val<'_>) -> Val<'_> {
    x.like(1 << (x.ty().bits() - 1))
}

pub(super) fn is_negative(x: Val<'_>, signed: bool) -> Val<'_> {
    if signed { x.at_least(sign_bit(x)) } else { x.builder.bool(false) }
}

pub(super) fn magnitude(x: Val<'_>, signed: bool) -> Val<'_> {
    is_negative(x, signed).select(-x, x)
}

pub(super) fn less<'b>(x: Val<'b>, y: Val<'b>, signed: bool) -> Val<'b> {
    if signed { (x ^ sign_bit(x)).below(y ^ sign_bit(y)) } else { x.below(y) }
}

pub(super) fn divide<'b>(x: Val<'b>, y: Val<'b>, signed: bool) -> Val<'b> {
    let size = y.above(0).select(magnitude(x, signed) / magnitude(y, signed).max(1), 0);
    (is_negative(x, signed) ^ is_negative(y, signed)).select(-size, size)
}

pub(super) fn remainder<'b>(x: Val<'b>, y: Val<'b>, signed: bool) -> Val<'b> {
    let size = magnitude(x, signed) % magnitude(y, signed).max(1);
    is_negative(x, signed).select(-size, size)
}

pub(super) fn power<'b>(x: Val<'b>, y: Val<'b>, signed: bool) -> Val<'b> {
    let (b, exponent) = (x.builder, magnitude(y, signed));
    let (product, square) = (b.var(x.like(1)), b.var(x));
    let bits = exponent.constant().map_or(x.ty().bits(), |known| 64 - known.leading_zeros());
    b.repeat(bits, |bit| {
        product.update(|product| product * ((exponent >> bit) & 1).equals(1).select(square.get(), 1));
        square.update(|square| square * square);
    });
    (!is_negative(y, signed) | magnitude(x, signed).equals(1)).select(product.get(), 0)
}

/// `shift` by `count`, or zero if that is outside the register's width, as a negative count is.
fn shifted<'b>(count: Val<'b>, shift: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
    let width = count.ty().bits();
    count.below(width).select(shift(count.to(Type::U32) & (width - 1)), 0)
}

pub(super) fn shift_left<'b>(x: Val<'b>, count: Val<'b>) -> Val<'b> {
    shifted(count, |count| x << count)
}

pub(super) fn shift_right<'b>(x: Val<'b>, count: Val<'b>, signed: bool) -> Val<'b> {
    let fill = is_negative(x, signed).select(x.like(u64::MAX), 0);
    shifted(count, |count| (x ^ fill) >> count) ^ fill
}

/// [`Op::Dot4`](crate::ir::Op::Dot4), for a target that has no such instruction.
pub(crate) fn dot4<'b>(x: Val<'b>, y: Val<'b>, sum: Val<'b>) -> Val<'b> {
    let byte = |word: Val<'b>, at: u32| (((word >> (8 * at)) & 0xff) ^ 0x80) - 0x80;
    (0..4).fold(sum, |sum, at| sum + byte(x, at) * byte(y, at))
}

/// The word that holds the low `bits` of each field, those of the first lowest.
pub(crate) fn pack_fields<'b>(fields: &[Val<'b>], bits: u32) -> Val<'b> {
    let placed = (0u32..).zip(fields).map(|(at, &field)| (field & ((1 << bits) - 1)) << (at * bits));
    placed.fold(fields[0].like(0), |word, field| word | field)
}
