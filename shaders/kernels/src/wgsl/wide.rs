//! 64-bit integers as pairs of words, exactly.

use crate::ir::{Op, Type, Val};

/// What a register becomes.
#[derive(Clone, Copy)]
pub(super) enum Legal<'b> {
    One(Val<'b>),
    /// The lower word, then the upper.
    Pair(Val<'b>, Val<'b>),
}

use Legal::{One, Pair};

impl<'b> Legal<'b> {
    pub(super) fn low(self) -> Val<'b> {
        let (One(low) | Pair(low, _)) = self;
        low
    }

    pub(super) fn high(self) -> Val<'b> {
        match self {
            One(word) => word.like(0),
            Pair(_, high) => high,
        }
    }
}

const WORD: f32 = 4_294_967_296.0;

/// An op whose result, of type `ty`, or one of whose operands is a `U64`.
pub(super) fn op<'b>(op: Op, ty: Type, operands: &[Legal<'b>]) -> Legal<'b> {
    match (op, operands) {
        (Op::Convert, &[One(x)]) if x.ty() == Type::F32 => {
            let high = (x * (1.0 / WORD)).floor();
            Pair((x - high * WORD).to(Type::U32), high.to(Type::U32))
        }
        (Op::Convert, &[One(x)]) => Pair(x, x.like(0)),
        (Op::Convert, &[x]) if ty == Type::F32 => One(to_float(x)),
        (Op::Convert, &[x]) => One(x.low()),
        (Op::Select, &[One(condition), yes, no]) => select(condition, yes, no),
        (Op::Add, &[x, y]) => {
            let low = x.low() + y.low();
            Pair(low, x.high() + y.high() + low.below(x.low()).to(Type::U32))
        }
        (Op::Sub, &[x, y]) => sub(x, y),
        (Op::Mul, &[Pair(a, b), Pair(c, d)]) => Pair(a * c, upper_product(a, c) + a * d + b * c),
        (Op::Div, &[x, y]) => divide(x, y).0,
        (Op::Rem, &[x, y]) => divide(x, y).1,
        (Op::Min, &[x, y]) => select(less(x, y), x, y),
        (Op::Max, &[x, y]) => select(less(x, y), y, x),
        (Op::And, &[Pair(a, b), Pair(c, d)]) => Pair(a & c, b & d),
        (Op::Or, &[Pair(a, b), Pair(c, d)]) => Pair(a | c, b | d),
        (Op::Xor, &[Pair(a, b), Pair(c, d)]) => Pair(a ^ c, b ^ d),
        (Op::ShiftLeft, &[x, One(count)]) => shift_left(x, count),
        (Op::ShiftRight, &[x, One(count)]) => shift_right(x, count),
        (Op::Equal, &[Pair(a, b), Pair(c, d)]) => One(a.equals(c) & b.equals(d)),
        (Op::Less, &[x, y]) => One(less(x, y)),
        (Op::LessEqual, &[x, y]) => One(!less(y, x)),
        _ => unreachable!("{op:?} is not defined for U64"),
    }
}

fn select<'b>(condition: Val<'b>, yes: Legal<'b>, no: Legal<'b>) -> Legal<'b> {
    Pair(condition.select(yes.low(), no.low()), condition.select(yes.high(), no.high()))
}

fn sub<'b>(x: Legal<'b>, y: Legal<'b>) -> Legal<'b> {
    Pair(x.low() - y.low(), x.high() - y.high() - x.low().below(y.low()).to(Type::U32))
}

fn less<'b>(x: Legal<'b>, y: Legal<'b>) -> Val<'b> {
    x.high().below(y.high()) | (x.high().equals(y.high()) & x.low().below(y.low()))
}

fn upper_product<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    if [x, y].iter().any(|factor| factor.constant().is_some_and(|value| value <= 1)) {
        return x.like(0);
    }
    let (x0, x1, y0, y1) = (x & 0xffff, x >> 16, y & 0xffff, y >> 16);
    let first = x1 * y0 + ((x0 * y0) >> 16);
    let second = x0 * y1 + (first & 0xffff);
    x1 * y1 + (first >> 16) + (second >> 16)
}

// The bits that cross between the words move in two steps, since a shift by 32 is not defined.

fn shift_left<'b>(x: Legal<'b>, count: Val<'b>) -> Legal<'b> {
    let within = count & 31;
    let (low, crossing) = (x.low() << within, (x.low() >> 1) >> (within ^ 31));
    select(count.below(32), Pair(low, (x.high() << within) | crossing), Pair(low.like(0), low))
}

fn shift_right<'b>(x: Legal<'b>, count: Val<'b>) -> Legal<'b> {
    let within = count & 31;
    let (high, crossing) = (x.high() >> within, (x.high() << 1) << (within ^ 31));
    select(count.below(32), Pair((x.low() >> within) | crossing, high), Pair(high, high.like(0)))
}

/// Rounds once: the top 32 bits are converted, with the lowest set if any that were dropped is.
fn to_float(x: Legal<'_>) -> Val<'_> {
    let spare = x.high().leading_zeros();
    let top = shift_left(x, spare);
    let scale = ((spare.like(127 + 32) - spare) << 23).as_float();
    word_to_float(top.high() | top.low().min(1)) * scale
}

/// To the nearest. WGSL's own conversion may give either neighbour, so two exact halves are added.
pub(super) fn word_to_float(x: Val<'_>) -> Val<'_> {
    (x >> 16).to(Type::F32) * 65_536.0 + (x & 0xffff).to(Type::F32)
}

/// Quotient and remainder. Long division runs only where an operand does not fit in a word.
fn divide<'b>(x: Legal<'b>, y: Legal<'b>) -> (Legal<'b>, Legal<'b>) {
    let (b, zero) = (x.low().builder, x.low().like(0));
    let divisor = y.low().max(1);
    let words = [x.low() / divisor, zero, x.low() % divisor, zero].map(|word| b.var(word));
    let get = || (Pair(words[0].get(), words[1].get()), Pair(words[2].get(), words[3].get()));
    let set = |quotient: Legal<'b>, rest: Legal<'b>| {
        let values = [quotient.low(), quotient.high(), rest.low(), rest.high()];
        words.iter().zip(values).for_each(|(word, value)| word.set(value));
    };
    b.when((x.high() | y.high()).above(0), || {
        // The dividend's bits leave the top of the quotient as the quotient's own come in at the bottom.
        set(x, Pair(zero, zero));
        b.repeat(64, |_| {
            let (quotient, rest) = get();
            let doubled = shift_left(rest, b.u32(1));
            let doubled = Pair(doubled.low() | (quotient.high() >> 31), doubled.high());
            let fits = (rest.high() >> 31).equals(1) | !less(doubled, y);
            let quotient = shift_left(quotient, b.u32(1));
            set(Pair(quotient.low() | fits.to(Type::U32), quotient.high()), select(fits, sub(doubled, y), doubled));
        });
    });
    get()
}
