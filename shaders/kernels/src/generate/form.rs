//! Which form of a kernel suits the sizes of a run, and which others are worth measuring.

use tensorweft_compiler::{Kernel, Plan, Tiling, Tuning, Work};
use tensorweft_graph::{Dim, Result, Sizes};

use super::gemm::FULL_GRID;
use super::index::{count, last, leading};
use super::{MAX_BUFFERS, cores, depthwise, gemv, reduce, thin_attention};
use crate::target::Abilities;

/// The most partial results that a kernel leaves for its second launch. Past that it has work enough for any GPU.
const MAX_PARTIALS: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    /// For so few results that the general form would leave the GPU idle: a GEMV, attention for a few queries, or a
    /// reduction in two launches.
    pub(super) thin: bool,
    /// Bounds a product's tile, in place of the generator's own choice.
    pub(super) tile: Option<[u32; 2]>,
    /// Of a product's depth.
    pub(super) parts: u32,
    /// The columns of the tile, for a matmul on Hopper's own instructions.
    pub(super) wgmma: Option<u32>,
}

impl Form {
    pub(super) const GENERAL: Self = Self { thin: false, tile: None, parts: 1, wgmma: None };

    pub(crate) fn of(plan: &Plan, kernel: &Kernel, sizes: &Sizes, can: &Abilities, tuning: &Tuning) -> Result<Self> {
        let thin = match kernel.work.product() {
            Work::MatMul { a, b } => gemv::suits(a, b, sizes)?,
            Work::Reduce { .. } => reduce::should_split(kernel, sizes)?,
            Work::Attention { q, v, .. } => thin_attention::suits(q, v, sizes)?,
            _ => false,
        };
        let mut form = Self { thin, ..Self::GENERAL };
        if let Some(extent) = extent(kernel) {
            form = match tuning.look_up(plan, kernel, sizes)? {
                Some(Tiling { tile, parts }) => Self { thin: tile.is_none(), tile, parts, ..form },
                None => Self { parts: usual_parts(plan, kernel, extent, thin, can).unwrap_or(1), ..form },
            };
        }
        // The second launch binds the partial results beside the output and all that the epilogue reads.
        let has_binding = kernel.epilogue.accesses().count() + 2 <= MAX_BUFFERS;
        form = match form.partials(kernel) {
            Some(partials) if !has_binding || partials.size_at(sizes)? > MAX_PARTIALS => {
                // Of the thin forms, only a GEMV can do without its second launch.
                Self { thin: form.thin && form.parts > 1, parts: 1, ..form }
            }
            _ => form,
        };
        if can.has_wgmma() {
            form.wgmma = cores::hopper::columns(plan, kernel, form, sizes)?;
        }
        Ok(form)
    }

    /// The size of [`SCRATCH`](super::SCRATCH), if the kernel uses it.
    pub(crate) fn scratch_bytes(self, kernel: &Kernel, sizes: &Sizes) -> Result<Option<usize>> {
        let size = kernel.work.source().map_or(size_of::<f32>(), |source| source.dtype().accumulator().size());
        self.partials(kernel).map(|partials| (partials * size).size_at(sizes)).transpose()
    }

    fn partials(self, kernel: &Kernel) -> Option<Dim> {
        match kernel.work.product() {
            Work::Reduce { .. } if self.thin => Some(count(kernel.shape()) * reduce::PARTS),
            Work::Attention { q, v, .. } if self.thin => thin_attention::partials(q, v).map(|shape| count(&shape)),
            _ => (self.parts > 1).then(|| count(kernel.shape()) * self.parts as usize),
        }
    }
}

/// The batch, rows, columns and depth of a kernel that takes a [`Tiling`].
fn extent(kernel: &Kernel) -> Option<[Dim; 4]> {
    match kernel.work.product() {
        Work::MatMul { a, b } => {
            let [batch @ .., m, k] = &a.view.shape[..] else { unreachable!("a matrix has two axes") };
            Some([count(batch), m.clone(), last(&b.view.shape).clone(), k.clone()])
        }
        Work::Conv { w, groups, .. } if !depthwise::suits(w, *groups) => {
            let n = w.view.shape[0].div_floor(&(*groups).into());
            Some([(*groups).into(), count(leading(kernel.shape())), n, count(&w.view.shape[1..])])
        }
        Work::FilterGradient { gradient, groups, parts, .. } => {
            let (shape, n) = (&gradient.view.shape, last(kernel.shape()).clone());
            let [m, k] = [(last(shape), groups), (&count(leading(shape)), parts)];
            Some([(groups * parts).into(), m.0.div_floor(&(*m.1).into()), n, k.0.div_floor(&(*k.1).into())])
        }
        _ => None,
    }
}

/// A deep product is cut if even its smallest tiles would leave half of the GPU idle. Only known sizes count, so that a
/// new size compiles nothing.
fn usual_parts(plan: &Plan, kernel: &Kernel, extent: [Dim; 4], thin: bool, can: &Abilities) -> Option<u32> {
    const SHORTEST_CUT: u64 = 1024;
    const SHORTEST_PART: u64 = 256;
    let [batch, m, n, k] = extent.map(|dim| dim.known().map(i64::unsigned_abs));
    let (n, k) = (n?, k.filter(|&k| k >= SHORTEST_CUT)?);
    let dtype = plan.buffer(kernel.work.product().operands()[1].buffer).dtype;
    let tiles = match kernel.work.product() {
        // The compiler has cut its sums already.
        Work::FilterGradient { .. } => return None,
        Work::MatMul { b, .. } if thin => {
            let rows = if n == 1 { m? } else { m.unwrap_or(1) };
            rows.saturating_mul(if gemv::goes_by_columns(kernel, b) { n.div_ceil(32) } else { n })
        }
        _ => {
            let on_matrices = can.matrix.iter().any(|mma| mma.dtype == dtype) || can.cooperative_for(dtype).is_some();
            let rows = if on_matrices { 32 } else { 16 };
            m?.div_ceil(rows).saturating_mul(n.div_ceil(32))
        }
    };
    let wanted = FULL_GRID.checked_div(tiles.saturating_mul(batch?))?.next_power_of_two();
    Some(1 << wanted.min(k / SHORTEST_PART).min(Tiling::MAX_PARTS.into()).ilog2())
}

/// The tilings that could be the fastest for a kernel. A generator that lacks a tile takes the largest within it, or
/// else the first, so of several tilings that give the same code the earliest names it rightly.
pub fn candidates(kernel: &Kernel, sizes: &Sizes) -> Result<Vec<Tiling>> {
    const TILES: [[u32; 2]; 7] = [[32, 32], [16, 32], [64, 16], [64, 64], [128, 64], [128, 128], [128, 256]];
    const MOST_GEMV_ROWS: usize = 16;
    const SHORTEST_PART: usize = 128;
    let Some(extent) = extent(kernel) else { return Ok(Vec::new()) };
    let [batch, m, n, k] = extent.map(|dim| dim.size_at(sizes));
    let (batch, m, n, k) = (batch?, m?, n?, k?);
    let fits = |&[rows, columns]: &[u32; 2]| rows as usize <= (2 * m).max(32) && columns as usize <= (2 * n).max(32);
    let by_rows = matches!(kernel.work.product(), Work::MatMul { .. }) && m.min(n) <= MOST_GEMV_ROWS;
    let mut tilings = Vec::new();
    for tile in by_rows.then_some(None).into_iter().chain(TILES.into_iter().filter(fits).map(Some)) {
        let [rows, columns] = tile.unwrap_or([1, 32]).map(|side| side as usize);
        let groups = (batch * m.div_ceil(rows) * n.div_ceil(columns)) as u64;
        let pays = |&parts: &u32| k / parts as usize >= SHORTEST_PART && groups * u64::from(parts) <= 6 * FULL_GRID;
        let cuts = (1..=Tiling::MAX_PARTS.ilog2()).map(|power| 1 << power).filter(pays);
        tilings.extend([1].into_iter().chain(cuts).map(|parts| Tiling { tile, parts }));
    }
    Ok(tilings)
}
