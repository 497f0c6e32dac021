//! The kinds of parameter that an op may have, and how a package's arguments become them.

use tensorweft_graph::{DType, Error, Result, Scalar};

use crate::tensor::operators::Side;
use crate::tensor::{Operand, Size, Tensor};

/// A value as a package passes it.
pub enum Argument {
    Absent,
    Tensor(Tensor),
    Number(Scalar),
    Size(Size),
    List(Vec<Size>),
}

/// What a parameter takes, which decides its type in each language.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tensor,
    /// A tensor of integers.
    Indices,
    /// A tensor, a number or a size.
    Operand,
    /// An operand that decides the result's dtype.
    Branch,
    Integer,
    /// An integer that is not negative.
    Count,
    Real,
    Size,
    Shape,
    /// One or several.
    Axes,
    /// Each axis once.
    Order,
}

pub(super) struct Indices(pub(super) Tensor);
pub(super) struct Branch(pub(super) Operand);
pub(super) struct Axes(pub(super) Vec<isize>);
pub(super) struct Order(Vec<isize>);

impl Order {
    /// It is checked here, so that an error shows the axes as they were given.
    pub(super) fn of_rank(&self, rank: usize) -> Result<Vec<usize>> {
        let resolved = |&axis: &isize| if axis < 0 { rank.wrapping_add_signed(axis) } else { axis as usize };
        let order: Vec<usize> = self.0.iter().map(resolved).collect();
        if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            return Err(Error::invalid(format!("permute: {:?} is not an order of {rank} axes", self.0))
                .with_help("give each axis once; a negative one counts from the end"));
        }
        Ok(order)
    }
}

pub(super) struct Arguments {
    rest: std::vec::IntoIter<Argument>,
    /// That of the first tensor, which a number takes where a tensor is wanted.
    dtype: DType,
}

impl Arguments {
    pub(super) fn new(arguments: Vec<Argument>) -> Self {
        let dtype_of = |argument: &Argument| if let Argument::Tensor(x) = argument { x.dtype().ok() } else { None };
        Self { dtype: arguments.iter().find_map(dtype_of).unwrap_or(DType::F32), rest: arguments.into_iter() }
    }

    pub(super) fn next<T: Parameter>(&mut self, name: &str) -> Result<T> {
        T::from_argument(self.rest.next().unwrap_or(Argument::Absent), self.dtype).map_err(|error| error.at(name))
    }
}

pub(super) trait Parameter: Sized {
    const KIND: Kind;
    const IS_OPTIONAL: bool = false;
    fn from_argument(argument: Argument, dtype: DType) -> Result<Self>;
}

fn not(wanted: &str) -> Error {
    Error::invalid(format!("it is not {wanted}")).with_help(format!("give {wanted}"))
}

impl<T: Parameter> Parameter for Option<T> {
    const KIND: Kind = T::KIND;
    const IS_OPTIONAL: bool = true;
    fn from_argument(argument: Argument, dtype: DType) -> Result<Self> {
        if matches!(argument, Argument::Absent) { Ok(None) } else { T::from_argument(argument, dtype).map(Some) }
    }
}

macro_rules! parameters {
    ($($ty:ty: $kind:ident = |$argument:ident, $dtype:ident| $body:expr;)*) => {$(
        impl Parameter for $ty {
            const KIND: Kind = Kind::$kind;
            fn from_argument($argument: Argument, $dtype: DType) -> Result<Self> {
                $body
            }
        }
    )*};
}

parameters! {
    Operand: Operand = |argument, _dtype| match argument {
        Argument::Tensor(x) => Ok(x.into()),
        Argument::Number(number) => Ok(Operand(Side::Number(number))),
        Argument::Size(size) => Ok(size.into()),
        Argument::Absent | Argument::List(_) => Err(not("a tensor or a number")),
    };
    Tensor: Tensor = |argument, dtype| Ok(Operand::from_argument(argument, dtype)?.or_of(dtype));
    Indices: Indices = |argument, _dtype| Tensor::from_argument(argument, DType::I64).map(Indices);
    Branch: Branch = |argument, dtype| Operand::from_argument(argument, dtype).map(Branch);
    Size: Size = |argument, _dtype| match argument {
        Argument::Size(size) => Ok(size),
        Argument::Number(Scalar::Int(number)) => Ok((number.clamp(i64::MIN.into(), i64::MAX.into()) as i64).into()),
        _ => Err(not("a whole number")),
    };
    isize: Integer = |argument, dtype| integer(&Size::from_argument(argument, dtype)?);
    usize: Count = |argument, dtype| Size::from_argument(argument, dtype)?.value();
    f32: Real = |argument, _dtype| match argument {
        Argument::Number(number) => Ok(number.as_f64() as f32),
        _ => Err(not("a number")),
    };
    Vec<Size>: Shape = |argument, _dtype| match argument {
        Argument::List(sizes) => Ok(sizes),
        _ => Err(not("a list of whole numbers")),
    };
    Axes: Axes = |argument, dtype| {
        Vec::<Size>::from_argument(argument, dtype)?.iter().map(integer).collect::<Result<_>>().map(Axes)
    };
    Order: Order = |argument, dtype| Ok(Order(Axes::from_argument(argument, dtype)?.0));
}

fn integer(size: &Size) -> Result<isize> {
    size.signed_value()?.try_into().map_err(|_| not("a number that small"))
}
