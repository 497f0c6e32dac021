//! The kinds of parameter that an op may have, and how a package's arguments become them.

use tensorweft_graph::{DType, Error, Misuse, Result, Scalar};

use crate::tensor::operators::Side;
use crate::tensor::{
    CellActivation, Interpolation, Join, Operand, PadMode, Padding, PerAxis, Size, Tensor, fft, linalg, promotion,
};

/// A value as a package passes it.
pub enum Argument {
    Absent,
    Tensor(Tensor),
    Number(Scalar),
    Size(Size),
    List(Vec<Size>),
    Flag(bool),
    Complex([f64; 2]),
    /// Also a dtype, by its name.
    Text(String),
    Tensors(Vec<Tensor>),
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
    /// One count, or one for each spatial axis.
    PerAxis,
    /// Counts or pairs of them, which come as one list, or "same" or "valid".
    Padding,
    /// One size, or pairs of them, which come as one list.
    Widths,
    Flag,
    DType,
    Text,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A number, or one of these words.
    RealOr(&'static [&'static str]),
    Tensors,
}

/// With the list's entries as they are given, since only the op knows how many axes they are for.
pub(super) enum GivenPadding {
    Same,
    Widths(Vec<usize>),
}

impl GivenPadding {
    pub(super) fn over(self, x: &Tensor) -> Result<Padding> {
        let rank = x.rank()?.saturating_sub(2);
        Ok(match self {
            Self::Same => Padding::Same,
            Self::Widths(widths) if widths.len() == 1 => widths[0].into(),
            Self::Widths(widths) if widths.len() == 2 * rank => {
                Padding::Explicit(Vec::from_iter(widths.chunks(2).map(|pair| (pair[0], pair[1])))[..].into())
            }
            Self::Widths(widths) => {
                return Err(Error::invalid(format!(
                    "the padding is for {} axes, and the window has {rank}",
                    widths.len() / 2
                ))
                .with_help("give one entry for each axis after the batch and the channels"));
            }
        })
    }
}

pub(super) struct Widths(pub(super) Vec<Size>);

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
                .with_help("give each axis once; a negative one counts from the end")
                .due_to(Some(Misuse::Axis)));
        }
        Ok(order)
    }
}

pub(super) struct Arguments {
    rest: std::vec::IntoIter<Argument>,
    /// That of the first tensor, which a number takes where a tensor is wanted.
    dtype: Option<DType>,
}

impl Arguments {
    pub(super) fn new(arguments: Vec<Argument>) -> Self {
        let dtype_of = |argument: &Argument| if let Argument::Tensor(x) = argument { x.dtype().ok() } else { None };
        Self { dtype: arguments.iter().find_map(dtype_of), rest: arguments.into_iter() }
    }

    pub(super) fn next<T: Parameter>(&mut self, name: &str) -> Result<T> {
        T::from_argument(self.rest.next().unwrap_or(Argument::Absent), self.dtype).map_err(|error| error.at(name))
    }
}

pub(super) trait Parameter: Sized {
    const KIND: Kind;
    const IS_OPTIONAL: bool = false;
    fn from_argument(argument: Argument, dtype: Option<DType>) -> Result<Self>;
}

fn not(wanted: &str) -> Error {
    Error::misused(Misuse::DType, format!("it is not {wanted}")).with_help(format!("give {wanted}"))
}

impl<T: Parameter> Parameter for Option<T> {
    const KIND: Kind = T::KIND;
    const IS_OPTIONAL: bool = true;
    fn from_argument(argument: Argument, dtype: Option<DType>) -> Result<Self> {
        if matches!(argument, Argument::Absent) { Ok(None) } else { T::from_argument(argument, dtype).map(Some) }
    }
}

macro_rules! parameters {
    ($($ty:ty: $kind:ident $(($words:expr))? = |$argument:ident, $dtype:ident| $body:expr;)*) => {$(
        impl Parameter for $ty {
            const KIND: Kind = Kind::$kind $(($words))?;
            fn from_argument($argument: Argument, $dtype: Option<DType>) -> Result<Self> {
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
        Argument::Flag(truth) => Ok(Operand::from(Scalar::from(truth)).or_of(DType::Bool).into()),
        Argument::Complex(parts) => Ok(Operand(Side::Complex(parts))),
        _ => Err(not("a tensor or a number")),
    };
    Tensor: Tensor = |argument, dtype| {
        let operand = Operand::from_argument(argument, dtype)?;
        let dtype = dtype.map_or_else(|| promotion::result_dtype(&[&operand]), Ok)?;
        Ok(operand.or_of(dtype))
    };
    Vec<Tensor>: Tensors = |argument, _dtype| match argument {
        Argument::Tensors(tensors) => Ok(tensors),
        _ => Err(not("a list of tensors")),
    };
    bool: Flag = |argument, _dtype| match argument {
        Argument::Flag(truth) => Ok(truth),
        _ => Err(not("true or false")),
    };
    String: Text = |argument, _dtype| match argument {
        Argument::Text(text) => Ok(text),
        _ => Err(not("text")),
    };
    DType: DType = |argument, dtype| DType::named(&String::from_argument(argument, dtype)?).ok_or_else(|| not("a dtype"));
    Indices: Indices = |argument, _dtype| Tensor::from_argument(argument, Some(DType::I64)).map(Indices);
    Branch: Branch = |argument, dtype| Operand::from_argument(argument, dtype).map(Branch);
    Size: Size = |argument, _dtype| match argument {
        Argument::Size(size) => Ok(size),
        Argument::Number(Scalar::Int(number)) => Ok((number.clamp(i64::MIN.into(), i64::MAX.into()) as i64).into()),
        _ => Err(not("a whole number")),
    };
    isize: Integer = |argument, dtype| integer(&Size::from_argument(argument, dtype)?);
    usize: Count = |argument, dtype| Size::from_argument(argument, dtype)?.value();
    i64: Integer = |argument, dtype| Size::from_argument(argument, dtype)?.signed_value();
    f32: Real = |argument, dtype| Ok(f64::from_argument(argument, dtype)? as f32);
    f64: Real = |argument, _dtype| match argument {
        Argument::Number(number) => Ok(number.as_f64()),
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
    Widths: Widths = |argument, dtype| Vec::<Size>::from_argument(argument, dtype).map(Widths);
    Vec<usize>: PerAxis = |argument, dtype| Vec::<Size>::from_argument(argument, dtype)?.iter().map(Size::value).collect();
    PerAxis: PerAxis = |argument, dtype| Ok(match Vec::<usize>::from_argument(argument, dtype)?[..] {
        [one] => one.into(),
        ref each => each.into(),
    });
    GivenPadding: Padding = |argument, dtype| match argument {
        Argument::Text(word) if word == "same" => Ok(Self::Same),
        Argument::Text(word) if word == "valid" => Ok(Self::Widths(vec![0])),
        Argument::Text(word) => Err(none_of(&word, &["same", "valid"])),
        other => Vec::<usize>::from_argument(other, dtype).map(Self::Widths),
    };
    linalg::MatrixNorm: RealOr(&["fro", "nuc"]) = |argument, dtype| match argument {
        Argument::Text(word) if word == "fro" => Ok(Self::Frobenius),
        Argument::Text(word) if word == "nuc" => Ok(Self::Nuclear),
        Argument::Text(word) => Err(none_of(&word, &["fro", "nuc"])),
        other => f64::from_argument(other, dtype).map(Self::Induced),
    };
}

fn none_of(word: &str, words: &[&str]) -> Error {
    Error::invalid(format!("{word:?} is not known")).with_help(format!("give one of {words:?}"))
}

/// The sides of equal elements, the shapes of a QR factorisation, the orders of a grid's axes, and what padding holds.
pub(super) struct IsRightSide(pub(super) bool);
pub(super) struct IsComplete(pub(super) bool);
pub(super) struct IsCartesian(pub(super) bool);
pub(super) struct Border(pub(super) Option<PadMode>);

macro_rules! choices {
    ($($ty:ty { $($word:literal => $value:expr),+ })*) => {parameters! {$(
        $ty: Choice(&[$($word),+]) = |argument, dtype| match String::from_argument(argument, dtype)?.as_str() {
            $($word => Ok($value),)+
            other => Err(none_of(other, &[$($word),+])),
        };
    )*}};
}

choices! {
    IsRightSide { "left" => Self(false), "right" => Self(true) }
    IsComplete { "reduced" => Self(false), "complete" => Self(true) }
    IsCartesian { "xy" => Self(true), "ij" => Self(false) }
    Border {
        "constant" => Self(None),
        "edge" => Self(Some(PadMode::Edge)),
        "reflect" => Self(Some(PadMode::Reflect)),
        "symmetric" => Self(Some(PadMode::Symmetric)),
        "wrap" => Self(Some(PadMode::Wrap))
    }
    CellActivation {
        "tanh" => Self::Tanh,
        "sigmoid" => Self::Sigmoid,
        "hard_sigmoid" => Self::HardSigmoid,
        "relu" => Self::Relu,
        "linear" => Self::Linear
    }
    fft::Norm { "backward" => Self::Backward, "ortho" => Self::Ortho, "forward" => Self::Forward }
    Interpolation { "nearest" => Self::Nearest, "linear" => Self::Linear, "cubic" => Self::Cubic }
    Join { "replace" => Self::Replace, "sum" => Self::Sum, "prod" => Self::Product, "min" => Self::Min, "max" => Self::Max }
}

fn integer(size: &Size) -> Result<isize> {
    size.signed_value()?.try_into().map_err(|_| not("a number that small"))
}
