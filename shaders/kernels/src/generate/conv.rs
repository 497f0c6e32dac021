//! Conv as an implicit GEMM, on the tiled kernel of `gemm.rs`. No patch matrix is ever stored.
//!
//! Rows are the window's positions, K is taps by channels, columns are filters, and each group is one GEMM
//! of the batch. Channels are last, so four of a tap are one vector load wherever their number divides.

use tensorweft_compiler::{Access, View};
use tensorweft_graph::{Dim, Window, dims};

use super::Grid;
use super::context::{Context, InputBuffer};
use super::gemm::{GemmProblem, Operands};
use super::index::{count, distance, divides, lanes_for, last, unravel};
use super::matrix::{Matrix, Quad, Strided};
use super::window::Patches;
use crate::ir::Val;

pub(super) fn generate(cx: &Context<'_>, x: &Access, w: &Access, window: &Window, groups: usize) -> Grid {
    let (patches, filter) = (Patches { x, window }, &w.view.shape[1..]);
    let (positions, n, k) = (patches.shape(), w.view.shape[0].div_floor(&groups.into()), count(filter));
    let problem = GemmProblem { batch: groups.into(), m: count(&positions), n: n.clone(), k: k.clone() };
    let as_matrices = w.view.reshape(&[groups.into(), n.clone(), k]).map(|view| view.permute(&[0, 2, 1]));
    problem.generate(cx, "conv", [x, w], |group| Operands {
        left: Box::new(Seen {
            source: cx.source(x.buffer),
            patches: &patches,
            filter,
            first_channel: group * last(filter),
            rows: (cx.b.u32(0), count(&positions)),
        }),
        right: match as_matrices.clone() {
            Some(view) => Box::new(Strided::new(cx, &Access { view, ..*w }, group)),
            None => Box::new(Scattered { source: cx.source(w.buffer), w, first_filter: group * &n, filters: &n }),
        },
        corner: (cx.b.u32(0), group * &n),
    })
}

/// The same matrix of patches on the right, and the gradient's transpose on the left. Each split of the positions and
/// each group is one GEMM of the batch.
pub(super) fn filter_gradient(
    cx: &Context<'_>,
    [x, gradient]: [&Access; 2],
    window: &Window,
    groups: usize,
    splits: usize,
) -> Grid {
    let patches = Patches { x, window };
    let [m, channels] = [gradient, x].map(|each| last(&each.view.shape).div_floor(&groups.into()));
    let filter = [dims(&window.size), vec![channels]].concat();
    let k = count(&patches.shape()).div_floor(&splits.into());
    let transposed = Access {
        view: View::dense(&[splits.into(), k.clone(), groups.into(), m.clone()]).permute(&[0, 2, 3, 1]),
        ..*gradient
    };
    let problem = GemmProblem { batch: (splits * groups).into(), m: m.clone(), n: count(&filter), k: k.clone() };
    problem.generate(cx, "filter_gradient", [x, gradient], |batch| Operands {
        left: Box::new(Strided::new(cx, &transposed, batch)),
        right: Box::new(Seen {
            source: cx.source(x.buffer),
            patches: &patches,
            filter: &filter,
            first_channel: batch % groups as u32 * last(&filter),
            rows: (batch / groups as u32 * &k, k.clone()),
        }),
        corner: (batch * &m, cx.b.u32(0)),
    })
}

/// The input as one group's matrix of patches.
struct Seen<'a, 'b> {
    source: InputBuffer<'b>,
    patches: &'a Patches<'a>,
    /// The taps along each axis, then the group's channels.
    filter: &'a [Dim],
    first_channel: Val<'b>,
    /// The first position, and how many there are.
    rows: (Val<'b>, Dim),
}

impl<'b> Matrix<'b> for Seen<'_, 'b> {
    fn quad(&self, row: Val<'b>, column: Val<'b>) -> Quad<'b> {
        let lanes = lanes_for(last(self.filter));
        let load = |lane: u32| {
            let (source, inside, start) = self.locate(row, column + lane);
            source.load_if(inside, start, lanes)
        };
        (0..4).step_by(lanes as usize).flat_map(load).collect()
    }

    fn locate(&self, row: Val<'b>, column: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
        let at = unravel(column, self.filter);
        let (inside, start) = self.patches.locate(self.rows.0 + row, &at[..at.len() - 1]);
        let inside = inside & row.below(&self.rows.1) & column.below(&count(self.filter));
        (self.source, inside, start + self.first_channel + at[at.len() - 1])
    }

    fn has_runs(&self, len: u32) -> bool {
        divides(len, last(self.filter))
    }
}

/// One group's filters, where no single stride walks their taps and channels.
struct Scattered<'a, 'b> {
    source: InputBuffer<'b>,
    w: &'a Access,
    first_filter: Val<'b>,
    filters: &'a Dim,
}

impl<'b> Matrix<'b> for Scattered<'_, 'b> {
    fn quad(&self, row: Val<'b>, column: Val<'b>) -> Quad<'b> {
        let places = (0..4).map(|lane| self.locate(row, column + lane));
        places.flat_map(|(source, inside, start)| source.load_if(inside, start, 1)).collect()
    }

    fn locate(&self, row: Val<'b>, column: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
        let view = &self.w.view;
        let start = distance(row, &view.shape[1..], &view.strides[1..]) + &view.offset;
        let inside = row.below(&count(&view.shape[1..])) & column.below(self.filters);
        (self.source, inside, start + (self.first_filter + column) * &view.strides[0])
    }

    fn is_transposed(&self) -> bool {
        true
    }
}
