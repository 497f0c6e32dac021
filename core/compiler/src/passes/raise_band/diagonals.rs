//! Ranges of diagonals of the scores, and what a constant holds on them. Key `j` of query `i` is on diagonal `j - i`.

use std::collections::HashMap;

use tensorweft_graph::{Array, Dim, Scalar, Value};

use super::position::{Affine, Position};

/// Both ends are included, and `None` is no end.
pub(super) struct Diagonals {
    pub(super) first: Option<Dim>,
    pub(super) last: Option<Dim>,
}

impl Diagonals {
    /// Whether all are at most `edge`, if that is provably so of all or of none.
    pub(super) fn are_at_most(&self, edge: &Dim) -> Option<bool> {
        if self.last.as_ref().is_some_and(|last| (edge - last).is_non_negative()) {
            return Some(true);
        }
        self.first.as_ref().filter(|&first| (first - edge - 1).is_non_negative()).map(|_| false)
    }
}

/// By constant, and by its axes for rows and columns: the one number on each diagonal, from the lowest diagonal on.
#[derive(Default)]
pub(super) struct Tables(HashMap<(Value, [usize; 2]), Vec<Option<Scalar>>>);

/// A constant matrix as the scores see it.
pub(super) struct Table<'a> {
    numbers: &'a [Option<Scalar>],
    /// The diagonal of the scores on which the first number lies.
    lowest: Dim,
}

impl Tables {
    /// `None` unless one axis of the constant follows the queries and one the keys.
    pub(super) fn of(&mut self, constant: Value, array: &Array, at: &Position) -> Option<Table<'_>> {
        let follows = |slopes: (i64, i64)| {
            let offset = |coordinate: &Affine| {
                ((coordinate.row, coordinate.column) == slopes).then(|| coordinate.offset.clone())
            };
            at.iter().enumerate().find_map(|(axis, coordinate)| Some((axis, offset(coordinate.as_ref()?)?)))
        };
        let (row_axis, first_row) = follows((1, 0)).filter(|_| !array.is_empty())?;
        let (column_axis, first_column) = follows((0, 1))?;
        let axes = [row_axis, column_axis];
        let numbers = self.0.entry((constant, axes)).or_insert_with(|| by_diagonal(array, axes));
        Some(Table { numbers, lowest: first_row - first_column + 1 - array.shape()[row_axis] })
    }
}

fn by_diagonal(array: &Array, axes: [usize; 2]) -> Vec<Option<Scalar>> {
    let [rows, columns] = axes.map(|axis| array.shape()[axis]);
    let [row_stride, column_stride] = axes.map(|axis| array.shape()[axis + 1..].iter().product::<usize>());
    let start = |diagonal: usize| {
        (rows - 1).saturating_sub(diagonal) * row_stride + diagonal.saturating_sub(rows - 1) * column_stride
    };
    let mut numbers: Vec<_> = (0..rows + columns - 1).map(|diagonal| Some(array.get(start(diagonal)))).collect();
    for (index, number) in array.scalars().enumerate() {
        let diagonal = index / column_stride % columns + rows - 1 - index / row_stride % rows;
        numbers[diagonal].take_if(|common| *common != number);
    }
    numbers
}

impl Table<'_> {
    /// The last diagonal of the run of equal numbers at the low end, and the last before the run at the high end.
    pub(super) fn edges(&self) -> impl Iterator<Item = Dim> {
        let differs = |pair: &[Option<Scalar>]| pair[0] != pair[1];
        let ends = [self.numbers.windows(2).position(differs), self.numbers.windows(2).rposition(differs)];
        ends.into_iter().flatten().map(|index| &self.lowest + index)
    }

    /// The one number on all of `diagonals`. An end that cannot be placed counts as no end.
    pub(super) fn constant_on(&self, diagonals: &Diagonals) -> Option<Scalar> {
        let index = |end: &Option<Dim>| (end.as_ref()? - &self.lowest).known();
        let start = index(&diagonals.first).map_or(0, |first| first.max(0) as usize);
        let end = index(&diagonals.last).map_or(usize::MAX, |last| last.saturating_add(1).max(0) as usize);
        let (first, rest) = self.numbers.get(start..end.min(self.numbers.len()))?.split_first()?;
        first.filter(|_| rest.iter().all(|number| number == first))
    }
}
