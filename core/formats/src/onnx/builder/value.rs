//! What is known of a value, and the ops that translators use most.

use std::ops::{Add, Div, Mul, Neg, Sub};

use tensorweft_graph::{DType, Error, Result};

use super::nodes::{Builder, Draft, Value};
use super::probe::{Sizes, Typed};
use super::state::{ABSENT, Info, LACKING, NO_OPERAND};

/// The end of a slice that runs to the end of its axis.
pub const END: i64 = i64::MAX;

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// A value, or a number that takes the dtype of the value beside it.
pub trait Operand<'a> {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Value<'a> {
    fn beside(self, _: Value<'a>) -> Value<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.number(self)
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl<'a, T: Operand<'a>> $op<T> for Value<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.with(stringify!($op), other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map("Neg")
    }
}

/// What is known of it.
impl<'a> Value<'a> {
    fn info<T>(self, read: impl FnOnce(&Info) -> T) -> T {
        read(&self.builder.0.borrow().values[self.id])
    }

    pub(super) fn typed(self) -> Typed {
        self.info(|info| info.typed)
    }

    pub fn dtype(self) -> DType {
        self.typed().dtype
    }

    pub fn is_absent(self) -> bool {
        self.id == ABSENT
    }

    pub fn sizes(self) -> Option<Sizes> {
        self.builder.0.borrow().probe.sizes(self.typed())
    }

    /// The size of an axis, which may count from the end, if the file fixes it.
    pub fn size(self, axis: i64) -> Option<i64> {
        let sizes = self.sizes()?;
        let axis = usize::try_from(if axis < 0 { axis + sizes.len() as i64 } else { axis }).ok()?;
        i64::try_from((*sizes.get(axis)?)?).ok()
    }

    pub fn rank(self) -> Result<i64> {
        self.sizes().map(|sizes| sizes.len() as i64).ok_or_else(|| self.unknown("an operand of open rank"))
    }

    /// Resolves an axis that may count from the end.
    pub fn axis(self, axis: i64) -> Result<i64> {
        match self.rank()? {
            rank if (-rank..rank).contains(&axis) => Ok(axis.rem_euclid(rank)),
            rank => Err(Error::invalid(format!("there is no axis {axis} among {rank}"))),
        }
    }

    /// [`Value::size`], where the op cannot do without it.
    pub fn fixed_size(self, axis: i64) -> Result<i64> {
        self.size(self.axis(axis)?).ok_or_else(|| self.unknown("a filter or a list of open size"))
    }

    /// The elements of an operand that ONNX takes as an attribute.
    pub fn fixed_ints(self) -> Result<Vec<i64>> {
        let typed = self.typed();
        let ints = self.builder.0.borrow_mut().probe.ints(typed);
        ints.ok_or_else(|| self.unknown("an axis, a stride or a block size that only a run can tell"))
    }

    pub fn fixed_int(self) -> Result<i64> {
        match self.fixed_ints()?[..] {
            [only] => Ok(only),
            ref other => Err(Error::invalid(format!("an operand is {other:?}, and must be one number"))),
        }
    }

    /// Its one element, if it is made from constants alone.
    pub fn as_number(self) -> Option<f64> {
        let typed = self.info(|info| info.constant.then_some(info.typed))?;
        let array = self.builder.0.borrow_mut().probe.array(typed)?;
        (array.len() == 1).then(|| array.get(0).as_f64())
    }

    /// The inputs of its node, if that is an `op` without attributes.
    pub fn made_by(self, op: &str) -> Option<Vec<Self>> {
        let (_, inputs) = self.info(|info| info.maker.clone()).filter(|(maker, _)| *maker == op)?;
        Some(inputs.iter().map(|&id| self.builder.value(id)).collect())
    }

    /// Its elements, if they are integers that are made from constants alone.
    pub fn as_ints(self) -> Option<Vec<i64>> {
        self.info(|info| info.constant).then(|| self.fixed_ints().ok())?
    }

    fn unknown(self, what: &str) -> Error {
        match &self.builder.0.borrow().probe.fault {
            _ if self.id <= LACKING => Error::invalid(NO_OPERAND),
            Some(fault) => fault.clone(),
            None => Error::unsupported(what),
        }
    }

    /// The same value, with a type that says nothing of its shape.
    pub fn of_open_rank(self) -> Self {
        let dtype = self.dtype();
        self.builder.0.borrow_mut().values[self.id].typed = Typed::unknown(dtype);
        self
    }

    /// The complex number whose real part this is. Only ops that ask for its [`Value::parts`] can use it.
    pub fn complex(self, imaginary: Self) -> Self {
        let (dtype, mut state) = (self.dtype(), self.builder.0.borrow_mut());
        let id = state.add(Typed::unknown(dtype), false);
        state.values[id].parts = Some([self.id, imaginary.id]);
        self.builder.value(id)
    }

    pub fn parts(self) -> Option<[Self; 2]> {
        self.info(|info| info.parts).map(|parts| parts.map(|id| self.builder.value(id)))
    }

    /// The sequence of its rows.
    pub fn rows(self) -> Self {
        let rows = self.node("SplitToSequence", &[]).int("keepdims", 0).one();
        self.builder.0.borrow_mut().values[rows.id].rows_of = Some(self.id).filter(|_| rows.id != LACKING);
        rows
    }

    /// Undoes [`Value::rows`], if that made it.
    pub fn rows_of(self) -> Option<Self> {
        self.info(|info| info.rows_of).map(|id| self.builder.value(id))
    }
}

/// Ops. An axis may count from the end.
impl<'a> Value<'a> {
    /// A node whose first input this is.
    pub fn node(self, op: &'static str, others: &[Self]) -> Draft<'a> {
        self.builder.node(op, &[&[self], others].concat())
    }

    pub fn map(self, op: &'static str) -> Self {
        self.node(op, &[]).one()
    }

    pub fn with(self, op: &'static str, other: impl Operand<'a>) -> Self {
        self.node(op, &[other.beside(self)]).one()
    }

    /// A scalar of its dtype.
    pub fn number(self, number: f64) -> Self {
        self.builder.scalar(self.dtype(), number)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.node("Cast", &[]).dtype("to", dtype).one() }
    }

    pub fn i64(self) -> Self {
        self.cast(DType::I64)
    }

    /// Its elements as an i64 vector, as ONNX takes shapes and axes.
    pub fn list(self) -> Self {
        if self.sizes().is_some_and(|sizes| sizes.len() == 1) { self } else { self.reshaped(&[-1]) }.i64()
    }

    pub fn less(self, other: impl Operand<'a>) -> Self {
        self.with("Less", other)
    }

    pub fn greater(self, other: impl Operand<'a>) -> Self {
        self.with("Greater", other)
    }

    pub fn equal(self, other: impl Operand<'a>) -> Self {
        self.with("Equal", other)
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.with("Max", other)
    }

    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.with("Min", other)
    }

    pub fn clip(self, low: f64, high: f64) -> Self {
        self.node("Clip", &[self.number(low), self.number(high)]).one()
    }

    /// Itself where `condition` holds, and `other` elsewhere.
    pub fn only_if(self, condition: Self, other: impl Operand<'a>) -> Self {
        condition.node("Where", &[self, other.beside(self)]).one()
    }

    /// `other` where `condition` holds, and itself elsewhere.
    pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
        other.beside(self).only_if(condition, self)
    }

    pub fn shape(self) -> Self {
        self.map("Shape")
    }

    /// The sizes of the axes from `start` up to `end`.
    pub fn shape_of(self, start: i64, end: i64) -> Self {
        self.node("Shape", &[]).int("start", start).int("end", end).one()
    }

    /// The size of an axis, as a scalar.
    pub fn len(self, axis: i64) -> Self {
        self.shape().at(0, axis)
    }

    /// The i64 vector `0, 1, …` whose length this is.
    pub fn range(self) -> Self {
        self.builder.node("Range", &[self.builder.int(0), self.i64(), self.builder.int(1)]).one()
    }

    pub fn reshape(self, shape: Self) -> Self {
        self.node("Reshape", &[shape]).int("allowzero", 1).one()
    }

    pub fn reshaped(self, shape: &[i64]) -> Self {
        self.reshape(self.builder.ints(shape))
    }

    /// Reshapes it to the sizes in these scalars and vectors.
    pub fn regroup(self, sizes: &[Self]) -> Self {
        self.reshape(self.builder.join(sizes))
    }

    pub fn expand(self, shape: Self) -> Self {
        self.with("Expand", shape)
    }

    pub fn permute(self, order: &[i64]) -> Self {
        let unchanged = order.iter().copied().eq(0..order.len() as i64);
        if unchanged { self } else { self.node("Transpose", &[]).ints("perm", order).one() }
    }

    pub fn move_axis(self, from: i64, to: i64) -> Result<Self> {
        let (from, to) = (self.axis(from)?, self.axis(to)?);
        let mut order: Vec<i64> = (0..self.rank()?).filter(|&axis| axis != from).collect();
        order.insert(to as usize, from);
        Ok(self.permute(&order))
    }

    pub fn unsqueeze(self, axes: &[i64]) -> Self {
        if axes.is_empty() { self } else { self.with("Unsqueeze", self.builder.ints(axes)) }
    }

    pub fn squeeze(self, axes: &[i64]) -> Self {
        if axes.is_empty() { self } else { self.with("Squeeze", self.builder.ints(axes)) }
    }

    pub fn take(self, axis: i64, indices: Self) -> Self {
        let indices = if indices.dtype() == DType::I32 { indices } else { indices.i64() };
        self.node("Gather", &[indices]).int("axis", axis).one()
    }

    /// One position of an axis, without that axis.
    pub fn at(self, axis: i64, position: i64) -> Self {
        self.take(axis, self.builder.int(position))
    }

    pub fn slice(self, axis: i64, start: i64, end: i64, step: i64) -> Self {
        self.node("Slice", &[start, end, axis, step].map(|each| self.builder.ints(&[each]))).one()
    }

    pub fn flip(self, axis: i64) -> Self {
        self.slice(axis, -1, i64::MIN, -1)
    }

    /// `count` equal parts.
    pub fn split(self, axis: i64, count: usize) -> Vec<Self> {
        self.node("Split", &[]).int("axis", axis).int("num_outputs", count as i64).many(count)
    }

    /// `op` is one of ONNX's reductions.
    pub fn reduce(self, op: &'static str, axes: &[i64], keep: bool) -> Self {
        self.reduce_over(op, self.builder.ints(axes), keep)
    }

    pub fn reduce_over(self, op: &'static str, axes: Self, keep: bool) -> Self {
        self.node(op, &[axes]).int("keepdims", keep).int("noop_with_empty_axes", 1).one()
    }

    pub fn any(self, axes: Self, keep: bool) -> Self {
        self.cast(DType::I32).reduce_over("ReduceSum", axes, keep).greater(0.0)
    }

    pub fn all(self, axes: Self, keep: bool) -> Self {
        self.map("Not").any(axes, keep).map("Not")
    }
}

impl Builder {
    pub fn concat<'a>(&'a self, parts: &[Value<'a>], axis: i64) -> Value<'a> {
        self.node("Concat", parts).int("axis", axis).one()
    }

    /// One i64 vector of these scalars and vectors.
    pub fn join<'a>(&'a self, parts: &[Value<'a>]) -> Value<'a> {
        self.concat(&parts.iter().map(|part| part.list()).collect::<Vec<_>>(), 0)
    }
}
