//! The size of an axis, which inside a trace may be a symbol.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use tensorweft_graph::{Dim, Error, Guard, Result, Sizes};

/// A whole number, or inside `jit` an expression over named sizes, such as `batch * tokens`.
///
/// A name makes a symbol. `/` rounds down. `==` holds only where both sides are equal whatever their symbols are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Size(pub(crate) Dim);

/// An array of [`Size`]s, from numbers, names and sizes: `sizes!["batch", &tokens, 64]`.
#[macro_export]
macro_rules! sizes {
    ($($size:expr),* $(,)?) => { [$($crate::Size::from($size)),*] };
}

/// The sizes that a trace's symbols have in the call at hand, and those that its code has gone by.
#[derive(Default)]
struct Examples {
    sizes: Sizes,
    assumed: Vec<Guard>,
}

thread_local!(static EXAMPLES: RefCell<Examples> = RefCell::default());

/// Lets `work` read a symbol as its number in `sizes`. Also gives what has to hold for those numbers to be right.
pub fn with_example_sizes<T>(sizes: Sizes, work: impl FnOnce() -> T) -> (T, Vec<Guard>) {
    let outer = EXAMPLES.replace(Examples { sizes, assumed: Vec::new() });
    let result = work();
    (result, EXAMPLES.replace(outer).assumed)
}

pub(super) fn example_of(dim: &Dim) -> Option<i64> {
    dim.known().or_else(|| EXAMPLES.with_borrow(|examples| dim.eval(&examples.sizes)))
}

pub(super) fn assume(dim: &Dim) -> Result<i64> {
    let value = example_of(dim).ok_or_else(|| {
        let symbols = dim.symbols();
        let symbol = symbols.first().map_or("", |symbol| symbol);
        Error::invalid(format!("the size {symbol} is a symbol in this trace, so it is not a number")).with_help(
            "compute with the size itself, which ops take; or give that axis a number where the input is declared",
        )
    })?;
    if dim.known().is_none() {
        EXAMPLES.with_borrow_mut(|examples| examples.assumed.push(Guard::Zero(dim - value)));
    }
    Ok(value)
}

/// `numbers` as a new shape for `shape`, whose symbols are each put into the axis that their example's elements go to.
/// That holds for the example, and is assumed of it alone.
pub(super) fn keeping_symbols(shape: &[Dim], numbers: Vec<Dim>) -> Vec<Dim> {
    match with_symbols(shape, &numbers) {
        Some(symbolic) if shape.iter().all(|dim| assume(dim).is_ok()) => symbolic,
        _ => numbers,
    }
}

fn with_symbols(shape: &[Dim], numbers: &[Dim]) -> Option<Vec<Dim>> {
    let positive = |dim: &Dim| dim.known().filter(|&size| size > 0);
    let sizes: Vec<i64> = numbers.iter().map(positive).collect::<Option<_>>()?;
    let mut result = numbers.to_vec();
    let mut elements = 1i64;
    for factor in shape.iter().flat_map(factors) {
        let example = example_of(&factor).filter(|&example| example > 0)?;
        elements = elements.checked_mul(example)?;
        if factor.known().is_none() {
            let mut prefixes = sizes.iter().scan(1i64, |product, &size| {
                *product = product.checked_mul(size)?;
                Some(*product)
            });
            let axis = prefixes.position(|prefix| prefix % elements == 0)?;
            result[axis] = result[axis].div_exact(&example.into())? * factor;
        }
    }
    Some(result)
}

/// The symbols that divide `dim`, and then what is left.
fn factors(dim: &Dim) -> Vec<Dim> {
    let mut rest = dim.clone();
    let mut factors = Vec::new();
    for symbol in dim.symbols().iter().map(|name| Dim::symbol(name)) {
        if let Some(quotient) = rest.div_exact(&symbol) {
            rest = quotient;
            factors.push(symbol);
        }
    }
    factors.push(rest);
    factors
}

impl Size {
    /// The number, unless it depends on a symbol.
    pub fn known(&self) -> Option<i64> {
        self.0.known()
    }

    /// The number.
    ///
    /// # Errors
    /// If it is negative, or depends on a symbol that the trace has no number for.
    pub fn value(&self) -> Result<usize> {
        let value = assume(&self.0)?;
        value.try_into().map_err(|_| Error::invalid(format!("the size {self} is negative")))
    }

    #[doc(hidden)]
    pub fn signed_value(&self) -> Result<i64> {
        assume(&self.0)
    }

    /// Assumes only the answer, and not the number.
    #[doc(hidden)]
    pub fn is_negative(&self) -> Result<bool> {
        let Some(value) = example_of(&self.0) else { return assume(&self.0).map(i64::is_negative) };
        if self.0.known().is_none() {
            let bound = if value < 0 { &self.0 * -1 - 1 } else { self.0.clone() };
            EXAMPLES.with_borrow_mut(|examples| examples.assumed.push(Guard::NonNegative(bound)));
        }
        Ok(value < 0)
    }

    #[doc(hidden)]
    pub fn of(dim: Dim) -> Self {
        Self(dim)
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Size {
            fn from(number: $number) -> Self {
                Self(number.into())
            }
        }
    )*};
}

numbers!(usize, i32, i64);

impl From<&str> for Size {
    fn from(name: &str) -> Self {
        Self(Dim::symbol(name))
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

macro_rules! operators {
    ($size:ty) => {
        operators!($size: Add add, Sub sub, Mul mul);

        impl<T: Into<Size>> Div<T> for $size {
            type Output = Size;
            fn div(self, other: T) -> Size {
                Size(self.0.div_floor(&other.into().0))
            }
        }
    };
    ($size:ty: $($op:ident $method:ident),*) => {$(
        impl<T: Into<Size>> $op<T> for $size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                Size($op::$method(&self.0, other.into().0))
            }
        }
    )*};
}

operators!(Size);
operators!(&Size);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(crate) fn dims_of(sizes: &[Size]) -> Vec<Dim> {
    sizes.iter().map(|size| size.0.clone()).collect()
}
