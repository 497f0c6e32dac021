//! Products with a few rows or one column, where memory sets the speed and a tile would be mostly empty.
//!
//! Where the right operand's rows are contiguous, as a weight's are, 8 teams of 32 threads read 32 neighbouring
//! columns, four to a thread, and each team splits the depth. Otherwise a team takes one result, and reads vectors
//! along the depth.

use tensorweft_compiler::Access;
use tensorweft_graph::{Result, Sizes};

use super::Grid;
use super::context::Context;
use super::index::{count, div_ceil, guess, last, leading};
use super::matrix::{Matrix, Strided};
use super::team::{Fold, Team};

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
    let (by_columns, parts) = (goes_by_columns(right), cx.form.parts);
    let (lanes, loads) = if by_columns { (4, k.clone()) } else { (1, div_ceil(k, 4)) };
    let per_row = div_ceil(n, lanes);
    let teams = count(leading(&left.view.shape)) * &per_row;
    let own_loads = guess(&loads).div_ceil(parts.into());
    let team = if by_columns { Team::across(own_loads, guess(&teams), 8) } else { Team::along(own_loads) };

    let (part, number) = (b.group() % parts, team.number(cx, b.group() / parts));
    let (active, row, column) = (number.below(&teams), number / &per_row, number % &per_row * lanes);
    let a = Strided::new(cx, left, row / m);
    let sums = team.accumulate(cx, (Fold::SUM, lanes), (&loads, part, parts), active, |at| {
        if by_columns {
            let x = a.value(row % m, at);
            return Strided::new(cx, right, row / m).quad(at, column).into_iter().map(|y| x * y).collect();
        }
        let order: Vec<usize> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        let transposed = Strided::new(cx, &Access { view: right.view.permute(&order), ..*right }, row / m);
        let products = a.quad(row % m, at * 4).into_iter().zip(transposed.quad(column, at * 4)).map(|(x, y)| x * y);
        products.reduce(|x, y| x + y).into_iter().collect()
    });
    b.when(active & team.member(cx).equals(0), || match by_columns {
        true => cx.finish_quad(cx.first_row(part) + row, b.u32(0), column, n, &sums),
        false => cx.finish(cx.first_row(part) + row, column, &sums),
    });
    Grid { name: "gemv", threads: team.threads(), groups: team.groups(&teams) * parts as usize }
}
