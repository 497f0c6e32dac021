//! Symbolic dims: integer polynomials over named sizes, in a canonical form so that `==` proves equality.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use crate::{Error, Result};

/// The size of each symbol in one run.
pub type Sizes = BTreeMap<Arc<str>, i64>;

/// A size, stride or offset. Symbols stand for sizes, so they are never negative. Arithmetic saturates.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Known(i64),
    Symbolic(Arc<Terms>),
}

/// Sorted products of factors, each with its non-zero coefficient.
type Terms = BTreeMap<Vec<Factor>, i64>;

/// A product is not expanded, nor a division carried on, past this many terms.
const MAX_EXPANSION: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Factor {
    Symbol(Arc<str>),
    Quotient(Dim, Dim),
}

/// One step of [`Dim::fold`].
pub enum DimPart<'a, T> {
    Number(i64),
    Symbol(&'a Arc<str>),
    Sum(T, T),
    Product(T, T),
    /// Rounded down. `is_natural` says that neither operand can be negative.
    Quotient {
        dividend: T,
        divisor: T,
        is_natural: bool,
    },
}

impl Dim {
    pub const ZERO: Dim = Dim(Repr::Known(0));
    pub const ONE: Dim = Dim(Repr::Known(1));

    pub fn symbol(name: &str) -> Self {
        Self::from_terms([(vec![Factor::Symbol(name.into())], 1)])
    }

    pub fn known(&self) -> Option<i64> {
        match self.0 {
            Repr::Known(value) => Some(value),
            Repr::Symbolic(_) => None,
        }
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.known()?.try_into().ok()
    }

    /// The name, if this dim is a bare symbol.
    pub fn as_symbol(&self) -> Option<&Arc<str>> {
        let Repr::Symbolic(terms) = &self.0 else { return None };
        match terms.first_key_value().map(|(factors, coefficient)| (&factors[..], coefficient)) {
            Some(([Factor::Symbol(name)], 1)) if terms.len() == 1 => Some(name),
            _ => None,
        }
    }

    /// The name of each symbol in the dim, as often as it appears.
    pub fn symbols(&self) -> Vec<Arc<str>> {
        let names = self.terms().into_keys().flatten().flat_map(|factor| match factor {
            Factor::Symbol(name) => vec![name],
            Factor::Quotient(a, b) => [a.symbols(), b.symbols()].concat(),
        });
        names.collect()
    }

    pub(crate) fn term_count(&self) -> usize {
        if let Repr::Symbolic(terms) = &self.0 { terms.len() } else { 1 }
    }

    /// Takes one from `left` for each factor at any depth, and is false once none is left.
    pub(crate) fn fits_in(&self, left: &mut usize) -> bool {
        let Repr::Symbolic(terms) = &self.0 else { return true };
        terms.keys().flatten().all(|factor| {
            *left = left.saturating_sub(1);
            *left > 0 && if let Factor::Quotient(a, b) = factor { a.fits_in(left) && b.fits_in(left) } else { true }
        })
    }

    /// Whether the dim is provably at least zero, whatever its symbols are.
    pub fn is_non_negative(&self) -> bool {
        let Repr::Symbolic(terms) = &self.0 else { return self.known() >= Some(0) };
        terms.iter().all(|(factors, &coefficient)| {
            coefficient > 0
                && factors.iter().all(|factor| match factor {
                    Factor::Symbol(_) => true,
                    Factor::Quotient(a, b) => a.is_non_negative() && b.is_non_negative(),
                })
        })
    }

    /// The quotient, if `divisor` provably divides this dim.
    pub fn div_exact(&self, divisor: &Dim) -> Option<Dim> {
        match (self.known(), divisor.known()) {
            (Some(a), Some(b)) => return (a.checked_rem(b)? == 0).then(|| (a / b).into()),
            (None, None) if self == divisor => return Some(Dim::ONE),
            _ => {}
        }
        // Polynomial long division. Graded order is kept by multiplication, so the leading term always falls.
        let leading = |dim: &Dim| dim.terms().into_iter().max_by_key(|(factors, _)| (factors.len(), factors.clone()));
        let (divisor_factors, divisor_coefficient) = leading(divisor)?;
        let (mut rest, mut quotient) = (self.clone(), Dim::ZERO);
        while let Some((mut factors, coefficient)) = leading(&rest) {
            if coefficient.checked_rem(divisor_coefficient)? != 0
                || rest.term_count() > MAX_EXPANSION
                || quotient.term_count() > MAX_EXPANSION
            {
                return None;
            }
            for factor in &divisor_factors {
                factors.remove(factors.iter().position(|other| other == factor)?);
            }
            let term = Self::from_terms([(factors, coefficient / divisor_coefficient)]);
            rest = &rest - &term * divisor;
            quotient = quotient + term;
        }
        Some(quotient)
    }

    /// Division that rounds down. Dividing by zero gives zero.
    pub fn div_floor(&self, divisor: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.known(), divisor.known()) {
            return floor_div(a, b).into();
        }
        self.div_exact(divisor)
            .unwrap_or_else(|| Self::from_terms([(vec![Factor::Quotient(self.clone(), divisor.clone())], 1)]))
    }

    /// Builds the dim up again, from the leaves, out of whatever `join` makes.
    pub fn fold<T>(&self, join: &mut dyn FnMut(DimPart<T>) -> T) -> T {
        let mut sum = None;
        for (factors, coefficient) in self.terms() {
            let mut product = (coefficient != 1 || factors.is_empty()).then(|| join(DimPart::Number(coefficient)));
            for factor in &factors {
                let part = match factor {
                    Factor::Symbol(name) => DimPart::Symbol(name),
                    Factor::Quotient(a, b) => DimPart::Quotient {
                        dividend: a.fold(join),
                        divisor: b.fold(join),
                        is_natural: a.is_non_negative() && b.is_non_negative(),
                    },
                };
                let factor = join(part);
                product = Some(match product {
                    Some(product) => join(DimPart::Product(product, factor)),
                    None => factor,
                });
            }
            sum = match (sum, product) {
                (Some(sum), Some(product)) => Some(join(DimPart::Sum(sum, product))),
                (sum, product) => sum.or(product),
            };
        }
        sum.unwrap_or_else(|| join(DimPart::Number(0)))
    }

    /// With each of these symbols replaced.
    pub fn substitute(&self, bound: &BTreeMap<Arc<str>, Dim>) -> Dim {
        if self.known().is_some() {
            return self.clone();
        }
        self.fold(&mut |part: DimPart<Dim>| match part {
            DimPart::Number(number) => number.into(),
            DimPart::Symbol(name) => bound.get(name).cloned().unwrap_or_else(|| Dim::symbol(name)),
            DimPart::Sum(a, b) => a + b,
            DimPart::Product(a, b) => a * b,
            DimPart::Quotient { dividend, divisor, .. } => dividend.div_floor(&divisor),
        })
    }

    /// The terms that are added, and those that are subtracted.
    pub(crate) fn by_sign(&self) -> (Dim, Dim) {
        let mut terms = self.terms();
        terms.retain(|_, coefficient| *coefficient > 0);
        let added = Self::from_terms(terms);
        (added.clone(), added - self)
    }

    /// The value once its symbols have sizes, or `None` if one has not.
    pub fn eval(&self, sizes: &Sizes) -> Option<i64> {
        self.eval_with(&|name| sizes.get(name).copied())
    }

    /// The value with every symbol at a middling size. It may guide a choice of layout or tile, never a result.
    pub fn estimate(&self) -> i64 {
        self.eval_with(&|_| Some(64)).unwrap_or_default()
    }

    fn eval_with(&self, size: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        let terms = match &self.0 {
            Repr::Known(value) => return Some(*value),
            Repr::Symbolic(terms) => terms,
        };
        terms.iter().try_fold(0i64, |sum, (factors, &coefficient)| {
            let product = factors.iter().try_fold(coefficient, |product, factor| {
                Some(product.saturating_mul(match factor {
                    Factor::Symbol(name) => size(name)?,
                    Factor::Quotient(a, b) => floor_div(a.eval_with(size)?, b.eval_with(size)?),
                }))
            })?;
            Some(sum.saturating_add(product))
        })
    }

    /// Like [`Dim::eval`], with an error for a symbol that has no size.
    pub fn value_at(&self, sizes: &Sizes) -> Result<i64> {
        self.eval(sizes).ok_or_else(|| Error::invalid(format!("the inputs do not determine the size {self}")))
    }

    /// Like [`Dim::value_at`], for a dim that may not be negative.
    pub fn size_at(&self, sizes: &Sizes) -> Result<usize> {
        let value = self.value_at(sizes)?;
        value.try_into().map_err(|_| Error::invalid(format!("the size {self} comes to {value} for these inputs")))
    }

    fn terms(&self) -> Terms {
        match &self.0 {
            Repr::Known(0) => Terms::new(),
            Repr::Known(value) => Terms::from([(Vec::new(), *value)]),
            Repr::Symbolic(terms) => Terms::clone(terms),
        }
    }

    fn from_terms(terms: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Self {
        let mut sum = Terms::new();
        for (factors, coefficient) in terms {
            let total = sum.entry(factors).or_default();
            *total = total.saturating_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        if sum.keys().all(Vec::is_empty) {
            return sum.into_values().next().unwrap_or(0).into();
        }
        Self(Repr::Symbolic(Arc::new(sum)))
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ => Self::from_terms(self.terms().into_iter().chain(other.terms())),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        if self == other { Dim::ZERO } else { self.plus(&-other) }
    }

    fn times(&self, other: &Dim) -> Dim {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => return a.saturating_mul(b).into(),
            (Some(0), _) | (_, Some(0)) => return Dim::ZERO,
            (Some(1), _) => return other.clone(),
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        let (left, right) = (self.terms(), other.terms());
        if left.len().min(right.len()) > 1 && left.len() * right.len() > MAX_EXPANSION {
            // Each stays whole, as a quotient by 1: less can be proved of it, and its value is the same.
            let whole = [self.min(other), self.max(other)].map(|dim| Factor::Quotient(dim.clone(), Dim::ONE));
            return Self::from_terms([(whole.into(), 1)]);
        }
        Self::from_terms(left.iter().flat_map(|(a, &x)| {
            right.iter().map(move |(b, &y)| {
                let mut factors = [&a[..], b].concat();
                factors.sort();
                (factors, x.saturating_mul(y))
            })
        }))
    }
}

fn floor_div(a: i64, b: i64) -> i64 {
    let Some(quotient) = a.checked_div(b) else { return 0 };
    quotient - i64::from(a % b != 0 && (a < 0) != (b < 0))
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self(Repr::Known(value))
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Self {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<&Dim> for Dim {
    fn from(value: &Dim) -> Self {
        value.clone()
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.known() == Some(*other)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $body:ident),*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$body(&other.into())
            }
        }
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$body(&other.into())
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

impl<T: Into<Dim>> std::iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}

impl<T: Into<Dim>> std::iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ZERO, Add::add)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(value) = self.known() {
            return write!(f, "{value}");
        }
        for (position, (factors, &coefficient)) in self.terms().iter().rev().enumerate() {
            let mut parts: Vec<String> = factors
                .iter()
                .map(|factor| match factor {
                    Factor::Symbol(name) => name.to_string(),
                    Factor::Quotient(a, b) => format!("(({a})/({b}))"),
                })
                .collect();
            if coefficient.unsigned_abs() != 1 || parts.is_empty() {
                parts.insert(0, coefficient.unsigned_abs().to_string());
            }
            let sign = match (coefficient < 0, position) {
                (true, _) => "-",
                (false, 0) => "",
                (false, _) => "+",
            };
            write!(f, "{sign}{}", parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_polynomials_compare_equal() {
        let (a, b) = (Dim::symbol("a"), Dim::symbol("b"));
        assert_eq!((&a + &b) * (&a - &b), &a * &a - &b * &b);
        assert_eq!(&a + 3 - &a, 3);
        assert_ne!(&a * 2, &a + 2);
        assert_eq!((&a * &b * 12 - 1).to_string(), "12*a*b-1");
    }

    #[test]
    fn exact_division_cancels_sums_and_products() {
        let (a, b) = (Dim::symbol("a"), Dim::symbol("b"));
        let whole = (&a + &b) * &b * 384;
        assert_eq!(whole.div_exact(&((&a + &b) * 12)), Some(&b * 32));
        assert_eq!(whole.div_exact(&a), None);
        assert_eq!(whole.div_exact(&5.into()), None);
        assert_eq!(whole.div_exact(&Dim::ZERO), None);
    }

    #[test]
    fn inexact_division_rounds_down_at_run_time() {
        let half = (Dim::symbol("n") - 3).div_floor(&2.into());
        let at = |n| half.eval(&Sizes::from([("n".into(), n)]));
        assert_eq!([at(0), at(2), at(3), at(8)], [Some(-2), Some(-1), Some(0), Some(2)]);
        assert_eq!(half.eval(&Sizes::new()), None);
        assert!(!half.is_non_negative());
    }
}
