//! GEMV: matmuls with a few rows or one column, where memory sets the speed and a tile would be mostly empty.
//!
//! Where the right operand's rows are contiguous, as a weight's are, 8 reduction groups of 32 threads read 32
//! neighbouring columns, four to a thread, and each group splits K. Otherwise a group takes one result, and reads
//! vectors along K.

use tensorweft_compiler::Access;
use tensorweft_graph::{Result, Sizes};

use super::Grid;
use super::context::Context;
use super::index::{count, div_ceil, guess, last, leading};
use super::matrix::{Matrix, Strided};
use super::reduction_group::{Fold, ReductionGroup};

/// Each row reads the whole right operand, though mostly from cache.
const MAX_ROWS: usize = 4;

pub(super) fn suits(a: &Access, b: &Access, sizes: &Sizes) -> Result<bool> {
    Ok(*last(&b.view.shape) == 1 || last(leading(&a.view.shape)).size_at(sizes)? <= MAX_ROWS)
}

pub(super) fn goes_by_columns(right: &Access) -> bool {
    *last(&right.view.strides) == 1
}

pub(super) fn generate(cx: &Context<'_>, left: &Access, right: &Access) -> Grid {
    let (b, rank) = (cx.b, left.view.shape.len());
    let (m, k, n) = (&left.view.shape[rank - 2], last(&left.view.shape), last(&right.view.shape));
    let by_columns = goes_by_columns(right);
    let split_k = cx.form.split_k;
    let (lanes, loads) = if by_columns { (4, k.clone()) } else { (1, div_ceil(k, 4)) };
    let per_row = div_ceil(n, lanes);
    let reduction_groups = count(leading(&left.view.shape)) * &per_row;
    let split_loads = guess(&loads).div_ceil(split_k.into());
    let reduction_group = if by_columns {
        ReductionGroup::across(split_loads, guess(&reduction_groups), 8)
    } else {
        ReductionGroup::along(split_loads)
    };

    let split = b.group() % split_k;
    let number = reduction_group.number(cx, b.group() / split_k);
    let active = number.below(&reduction_groups);
    let row = number / &per_row;
    let column = number % &per_row * lanes;
    let a = Strided::new(cx, left, row / m);
    let sums = reduction_group.accumulate(cx, (Fold::SUM, lanes), (&loads, split, split_k), active, |at| {
        if by_columns {
            let x = a.value(row % m, at);
            return Strided::new(cx, right, row / m).quad(at, column).into_iter().map(|y| x * y).collect();
        }
        let order: Vec<usize> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        let transposed = Strided::new(cx, &Access { view: right.view.permute(&order), ..*right }, row / m);
        let products = a.quad(row % m, at * 4).into_iter().zip(transposed.quad(column, at * 4)).map(|(x, y)| x * y);
        products.reduce(|x, y| x + y).into_iter().collect()
    });
    b.when(active & reduction_group.member(cx).equals(0), || match by_columns {
        true => cx.finish_quad(cx.first_row(split) + row, b.u32(0), column, n, &sums),
        false => cx.finish(cx.first_row(split) + row, column, &sums),
    });
    Grid {
        name: "gemv",
        threads: reduction_group.threads(),
        groups: reduction_group.workgroups(&reduction_groups) * split_k as usize,
    }
}
