//! Values with operators, so that a generator's arithmetic is written as arithmetic.

use std::ops;

use tensorweft_graph::Dim;

use super::{Argument, Builder, Op, Type, Value};

/// A value in a program that is being built.
#[derive(Clone, Copy)]
pub struct Val<'b> {
    pub builder: &'b Builder,
    pub value: Value,
}

/// What may stand beside a [`Val`]: another, a literal, or a dim.
pub trait Operand<'b> {
    fn beside(self, other: Val<'b>) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn beside(self, _: Val<'b>) -> Val<'b> {
        self
    }
}

impl<'b> Operand<'b> for u32 {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        other.builder.constant(if other.ty() == Type::U64 { Type::U64 } else { Type::U32 }, self.into())
    }
}

impl<'b> Operand<'b> for f32 {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        other.builder.f32(self)
    }
}

impl<'b> Operand<'b> for &Dim {
    fn beside(self, other: Val<'b>) -> Val<'b> {
        other.builder.dim(self)
    }
}

macro_rules! unary {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self) -> Self {
            self.builder.emit(Op::$op, self.ty(), &[self])
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self, other: impl Operand<'b>) -> Self {
            self.binary(Op::$op, other.beside(self))
        }
    )*};
}

impl<'b> Val<'b> {
    pub fn ty(self) -> Type {
        self.value.ty()
    }

    /// The bits, if the value is known.
    pub fn constant(self) -> Option<u64> {
        match self.value {
            Value::Constant(_, bits) => Some(bits),
            Value::Register(..) => None,
        }
    }

    /// A constant of this value's type.
    pub fn like(self, bits: u64) -> Self {
        self.builder.constant(self.ty(), bits)
    }

    fn binary(self, op: Op, other: Self) -> Self {
        assert_eq!(self.ty(), other.ty(), "the operands of {op:?}");
        let ty = if matches!(op, Op::Equal | Op::Less | Op::LessEqual) { Type::Bool } else { self.ty() };
        self.builder.emit(op, ty, &[self, other])
    }

    unary!(abs Abs, floor Floor, ceil Ceil, round Round, sqrt Sqrt, exp2 Exp2, leading_zeros LeadingZeros);
    binary!(quotient Quotient, min Min, max Max, equals Equal, below Less, at_most LessEqual);

    pub fn above(self, other: impl Operand<'b>) -> Self {
        other.beside(self).below(self)
    }

    pub fn at_least(self, other: impl Operand<'b>) -> Self {
        other.beside(self).at_most(self)
    }

    pub fn is_nan(self) -> Self {
        self.builder.emit(Op::IsNan, Type::Bool, &[self])
    }

    pub fn mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        self.builder.emit(Op::MulAdd, Type::F32, &[self, factor.beside(self), addend.beside(self)])
    }

    /// See [`Op::Dot4`].
    pub fn dot4(self, other: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        self.builder.emit(Op::Dot4, Type::U32, &[self, other.beside(self), addend.beside(self)])
    }

    /// `self ? yes : no`.
    pub fn select(self, yes: Self, no: impl Operand<'b>) -> Self {
        let no = no.beside(yes);
        assert_eq!((self.ty(), yes.ty()), (Type::Bool, no.ty()), "the operands of a select");
        self.builder.emit(Op::Select, yes.ty(), &[self, yes, no])
    }

    /// The same number as another type; see [`Op::Convert`]. A bool is 0 or 1.
    pub fn to(self, ty: Type) -> Self {
        match self.ty() {
            from if from == ty => self,
            Type::Bool => self.select(self.builder.u32(1).to(ty), self.builder.constant(ty, 0)),
            _ => self.builder.emit(Op::Convert, ty, &[self]),
        }
    }

    /// The same float, out of reach of a driver's compiler, which may otherwise regroup the sums on both sides of it.
    pub fn opaque(self) -> Self {
        (self.bits() + self.builder.argument(Argument::Zero)).as_float()
    }

    /// This value as another thread has it; see [`Op::ShuffleXor`].
    pub fn shuffle_xor(self, flipped: u32) -> Self {
        let word = |x: Self| self.builder.emit(Op::ShuffleXor, Type::U32, &[x, self.builder.u32(flipped)]);
        match self.ty() {
            Type::F32 => word(self.bits()).as_float(),
            Type::Bool => word(self.to(Type::U32)).above(0),
            Type::U64 => {
                (word((self >> 32).to(Type::U32)).to(Type::U64) << 32) | word(self.to(Type::U32)).to(Type::U64)
            }
            _ => word(self),
        }
    }

    /// The bits of a float.
    pub fn bits(self) -> Self {
        self.builder.emit(Op::Bitcast, Type::U32, &[self])
    }

    /// The float that has these bits.
    pub fn as_float(self) -> Self {
        self.builder.emit(Op::Bitcast, Type::F32, &[self])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Val<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Op::$op, other.beside(self))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

macro_rules! shifts {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Val<'b> {
            type Output = Self;
            fn $method(self, count: T) -> Self {
                self.builder.emit(Op::$op, self.ty(), &[self, count.beside(self.builder.u32(0))])
            }
        }
    )*};
}

shifts!(Shl shl ShiftLeft, Shr shr ShiftRight);

impl ops::Neg for Val<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        match self.ty() {
            Type::F32 => self.builder.emit(Op::Neg, Type::F32, &[self]),
            _ => self.like(0) - self,
        }
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;
    fn not(self) -> Self {
        match self.ty() {
            Type::Bool => self.builder.emit(Op::Not, Type::Bool, &[self]),
            _ => self ^ self.like(u64::MAX),
        }
    }
}
