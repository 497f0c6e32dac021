//! The tile of a matmul, a conv or attention, chosen from the sizes of a run and the device's number of cores.
//!
//! Each such kernel has one config type, `Tile`, and lists its candidates. The largest is taken that gives the cores
//! enough workgroups without computing much beyond the edges. Symbolic sizes are rounded up to buckets first, so that
//! near sizes share a shader.

use tensorweft_compiler::{Access, Kernel, Plan, Tiling, Work};
use tensorweft_graph::{DType, Dim, Result, Sizes};

use super::index::{count, last, leading};
use super::quantised::Route;
use super::tensor_cores::{self, attention, hopper};
use super::{cooperative, depthwise, gemm, gemv};
use crate::target::Abilities;

/// The GEMM kernel that takes a problem, with its config.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GemmConfig {
    Fma(gemm::Tile),
    Mma(tensor_cores::gemm::Tile),
    Cooperative(cooperative::Tile),
    Wgmma(hopper::Tile),
}

/// `batch` GEMMs of `[m, k]` and `[k, n]`, in one run.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) batch: u64,
    pub(super) m: u64,
    pub(super) n: u64,
    pub(super) k: u64,
}

/// The configs that could run one GEMM.
struct Candidates {
    /// The largest first.
    all: Vec<GemmConfig>,
    /// For a GEMM too small for any of those to fill the device.
    fallback: GemmConfig,
}

impl GemmConfig {
    /// `None` for a kernel that is not a GEMM. A tile in `tiling` is an upper bound, which replaces the usual choice.
    pub(super) fn choose(
        plan: &Plan,
        kernel: &Kernel,
        sizes: &Sizes,
        can: &Abilities,
        tiling: Tiling,
    ) -> Result<Option<Self>> {
        let Some(mut extent) = Extent::of(kernel, sizes)? else { return Ok(None) };
        extent.batch = extent.batch.saturating_mul(tiling.split_k.into());
        let mut candidates = Candidates::of(plan, kernel, extent, can);
        if can.has_wgmma() && hopper::takes(plan, kernel, sizes)? {
            candidates.all.splice(..0, hopper::Tile::CANDIDATES.map(Self::Wgmma));
        }
        Ok(Some(match tiling.tile {
            Some(bound) => candidates.largest_within(bound),
            None => candidates.best_for(extent, can.full_grid()),
        }))
    }

    /// The rows and columns that one workgroup computes.
    pub(super) fn size(self) -> [u32; 2] {
        match self {
            Self::Fma(tile) => tile.size(),
            Self::Mma(tile) => tile.size(),
            Self::Cooperative(tile) => tile.size(),
            Self::Wgmma(tile) => tile.size(),
        }
    }
}

impl Candidates {
    /// Those of the best unit that takes the GEMM's operands.
    fn of(plan: &Plan, kernel: &Kernel, extent: Extent, can: &Abilities) -> Self {
        let dtype = tile_dtype(plan, kernel, can);
        // Bytes are staged four to a word.
        let extent = Extent { k: if dtype.is_float() { extent.k } else { extent.k.div_ceil(4) }, ..extent };
        if let Some(matrices) = can.cooperative_for(dtype) {
            return Self::ending_in_fallback(
                cooperative::Tile::candidates(matrices, dtype).map(GemmConfig::Cooperative),
            );
        }
        if let Some(mma) = can.mma_for(dtype) {
            return Self::ending_in_fallback(tensor_cores::gemm::Tile::candidates(mma, extent).map(GemmConfig::Mma));
        }
        Self {
            all: gemm::Tile::candidates(can).map(GemmConfig::Fma).collect(),
            fallback: GemmConfig::Fma(gemm::Tile::fallback(extent)),
        }
    }

    fn ending_in_fallback(configs: impl Iterator<Item = GemmConfig>) -> Self {
        let all: Vec<GemmConfig> = configs.collect();
        Self { fallback: all[all.len() - 1], all }
    }

    fn largest_within(&self, [rows, columns]: [u32; 2]) -> GemmConfig {
        let is_within = |config: &&GemmConfig| config.size()[0] <= rows && config.size()[1] <= columns;
        *self.all.iter().find(is_within).unwrap_or(&self.fallback)
    }

    fn best_for(&self, extent: Extent, full_grid: u64) -> GemmConfig {
        let [least_rows, least_columns] = self.fallback.size();
        let suits = |config: &&GemmConfig| {
            let [rows, columns] = config.size();
            rows >= least_rows
                && columns >= least_columns
                && extent.workgroups([rows, columns]) >= full_grid
                && is_snug(extent.m, rows, least_rows)
                && is_snug(extent.n, columns, least_columns)
        };
        *self.all.iter().find(suits).unwrap_or(&self.fallback)
    }
}

/// A core holds two workgroups of attention at once, so it takes twice as many to fill the device.
pub(super) fn attention_tile(q: &Access, sizes: &Sizes, can: &Abilities) -> Result<attention::Tile> {
    let [batch @ .., queries, _] = &q.view.shape[..] else { unreachable!("queries have two axes") };
    let (heads, queries) = (bucketed(&count(batch), sizes)?, bucketed(queries, sizes)?);
    let suits = |tile: &attention::Tile| {
        heads.saturating_mul(queries.div_ceil(tile.queries().into())) >= 2 * can.full_grid()
            && is_snug(queries, tile.queries(), attention::Tile::SMALLEST.queries())
    };
    Ok(attention::Tile::CANDIDATES.into_iter().find(suits).unwrap_or(attention::Tile::SMALLEST))
}

/// What the tiles of a GEMM hold.
fn tile_dtype(plan: &Plan, kernel: &Kernel, can: &Abilities) -> DType {
    let dtype = plan.buffer(kernel.work.operands()[0].buffer).dtype;
    Route::of(&kernel.work, dtype, false, can).map_or(dtype, |route| route.tile_dtype(dtype))
}

/// Whether tiles of `side` cover at most a third more of an axis than those of `least_side` must.
fn is_snug(size: u64, side: u32, least_side: u32) -> bool {
    let least = size.next_multiple_of(least_side.into());
    size.next_multiple_of(side.into()) <= least + least / 3
}

impl Extent {
    /// `None` for a kernel that takes no [`Tiling`].
    fn of(kernel: &Kernel, sizes: &Sizes) -> Result<Option<Self>> {
        let Some(dims) = gemm_dims(kernel) else { return Ok(None) };
        let size = |dim: &Dim| bucketed(dim, sizes);
        Ok(Some(Self { batch: size(&dims[0])?, m: size(&dims[1])?, n: size(&dims[2])?, k: size(&dims[3])? }))
    }

    fn workgroups(self, [rows, columns]: [u32; 2]) -> u64 {
        self.batch.saturating_mul(self.m.div_ceil(rows.into())).saturating_mul(self.n.div_ceil(columns.into()))
    }
}

fn bucketed(dim: &Dim, sizes: &Sizes) -> Result<u64> {
    let size = dim.size_at(sizes)? as u64;
    Ok(if dim.known().is_some() { size } else { bucket(size) })
}

/// The next of 1, 2, 3, 4, 6, 8, 12 and so on.
fn bucket(size: u64) -> u64 {
    let power = size.next_power_of_two();
    if size <= power / 4 * 3 { power / 4 * 3 } else { power }
}

/// The batch, M, N and K of a kernel that takes a [`Tiling`].
pub(super) fn gemm_dims(kernel: &Kernel) -> Option<[Dim; 4]> {
    match kernel.work.gemm() {
        Work::MatMul { a, b } => {
            let [batch @ .., m, k] = &a.view.shape[..] else { unreachable!("a matrix has two axes") };
            Some([count(batch), m.clone(), last(&b.view.shape).clone(), k.clone()])
        }
        Work::Conv { w, groups, .. } if !depthwise::suits(w, *groups) => {
            let n = w.view.shape[0].div_floor(&(*groups).into());
            Some([(*groups).into(), count(leading(kernel.shape())), n, count(&w.view.shape[1..])])
        }
        Work::FilterGradient { gradient, groups, split_k, .. } => {
            let shape = &gradient.view.shape;
            let m = last(shape).div_floor(&(*groups).into());
            let k = count(leading(shape)).div_floor(&(*split_k).into());
            Some([(groups * split_k).into(), m, last(kernel.shape()).clone(), k])
        }
        _ => None,
    }
}

/// Split-K is for a GEMM with a long K whose smallest tiles would leave half of the GPU idle. Only known sizes count,
/// so that a new size never adds a launch.
pub(super) fn usual_split_k(plan: &Plan, kernel: &Kernel, is_gemv: bool, can: &Abilities) -> Option<u32> {
    const MIN_K_TO_SPLIT: u64 = 1024;
    let [batch, m, n, k] = gemm_dims(kernel)?.map(|dim| dim.known().map(i64::unsigned_abs));
    let n = n?;
    let k = k.filter(|&k| k >= MIN_K_TO_SPLIT)?;
    let dtype = tile_dtype(plan, kernel, can);
    let is_packed = kernel.work != *kernel.work.gemm();
    // A reduction group of a packed GEMV takes 1,024 of K in one step.
    let shortest_split = if is_gemv && is_packed { 2048 } else { 256 };
    let tiles = match kernel.work.gemm() {
        // The compiler has split its K already.
        Work::FilterGradient { .. } => return None,
        Work::MatMul { b, .. } if is_gemv => {
            let rows = if n == 1 { m? } else { m.unwrap_or(1) };
            rows.saturating_mul(if is_packed || gemv::goes_by_columns(b) { n.div_ceil(32) } else { n })
        }
        _ => {
            let on_matrices = can.mma_for(dtype).is_some() || can.cooperative_for(dtype).is_some();
            let rows = if on_matrices { 32 } else { 16 };
            m?.div_ceil(rows).saturating_mul(n.div_ceil(32))
        }
    };
    let wanted = can.full_grid().checked_div(tiles.saturating_mul(batch?))?.next_power_of_two();
    Some(1 << wanted.min((k / shortest_split).max(1)).min(Tiling::MAX_SPLIT_K.into()).ilog2())
}

/// The tilings that could be the fastest for a kernel on some device, the smallest tile first. A kernel that lacks a
/// tile takes the largest within it, so of several tilings that give the same code the earliest names it rightly.
pub fn candidates(kernel: &Kernel, sizes: &Sizes) -> Result<Vec<Tiling>> {
    const MOST_GEMV_ROWS: u64 = 16;
    const SHORTEST_SPLIT: u64 = 128;
    /// A few waves of the largest cards.
    const MOST_SPLIT_WORKGROUPS: u64 = 576;
    let Some(extent) = Extent::of(kernel, sizes)? else { return Ok(Vec::new()) };
    let fits = |&[rows, columns]: &[u32; 2]| {
        u64::from(rows) <= (2 * extent.m).max(32) && u64::from(columns) <= (2 * extent.n).max(32)
    };
    let by_rows = matches!(kernel.work.gemm(), Work::MatMul { .. }) && extent.m.min(extent.n) <= MOST_GEMV_ROWS;
    let mut tilings = Vec::new();
    for tile in by_rows.then_some(None).into_iter().chain(every_tile_size().into_iter().filter(fits).map(Some)) {
        let workgroups = extent.workgroups(tile.unwrap_or([1, 32]));
        let pays = |&split_k: &u32| {
            extent.k / u64::from(split_k) >= SHORTEST_SPLIT && workgroups * u64::from(split_k) <= MOST_SPLIT_WORKGROUPS
        };
        let splits = (1..=Tiling::MAX_SPLIT_K.ilog2()).map(|power| 1 << power).filter(pays);
        tilings.extend([1].into_iter().chain(splits).map(|split_k| Tiling { tile, split_k }));
    }
    Ok(tilings)
}

/// Of all GEMM kernels. The one that they all have comes first, since a bound below it gives that one too.
fn every_tile_size() -> Vec<[u32; 2]> {
    let mut sizes: Vec<[u32; 2]> = gemm::Tile::CANDIDATES.map(gemm::Tile::size).into();
    sizes.extend(tensor_cores::gemm::Tile::CANDIDATES.map(tensor_cores::gemm::Tile::size));
    sizes.extend(cooperative::Tile::SIDES.map(|side| [side, side]));
    sizes.extend(hopper::Tile::CANDIDATES.map(hopper::Tile::size));
    sizes.sort_by_key(|&[rows, columns]| ([rows, columns] != [32, 32], rows * columns, rows));
    sizes.dedup();
    sizes
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn plain(extent: Extent) -> Candidates {
        let all = gemm::Tile::candidates(&Abilities::default()).map(GemmConfig::Fma).collect();
        Candidates { all, fallback: GemmConfig::Fma(gemm::Tile::fallback(extent)) }
    }

    fn tile(m: u64, n: u64, k: u64, full_grid: u64) -> [u32; 2] {
        let extent = Extent { batch: 1, m, n, k };
        plain(extent).best_for(extent, full_grid).size()
    }

    #[test]
    fn small_gemms_take_small_tiles() {
        assert_eq!(tile(4096, 4096, 4096, 96), [128, 128]);
        assert_eq!(tile(3136, 256, 64, 96), [64, 64]);
        assert_eq!(tile(49, 2048, 512, 96), [32, 32]);
        assert_eq!(tile(128, 384, 1536, 96), [16, 32]);
        assert_eq!(tile(10_000, 3, 27, 96), [64, 16]);
    }

    #[test]
    fn fewer_cores_take_larger_tiles() {
        assert_eq!([96, 48, 12, 3].map(|full_grid| tile(128, 384, 1536, full_grid)[0]), [16, 32, 64, 128]);
    }

    #[test]
    fn an_overhang_that_every_tile_has_does_not_count() {
        assert_eq!(tile(100_000, 40, 256, 96), [64, 64]);
    }

    #[test]
    fn a_measured_tile_is_a_bound() {
        let within = |bound| plain(Extent { batch: 1, m: 1, n: 1, k: 1 }).largest_within(bound).size();
        let bounds = [[128, 256], [128, 64], [64, 16], [16, 32], [1, 1]];
        assert_eq!(bounds.map(within), [[128, 128], [64, 64], [64, 16], [16, 32], [32, 32]]);
    }

    #[test]
    fn near_sizes_share_a_bucket() {
        let buckets: BTreeSet<u64> = (1..=128).map(bucket).collect();
        assert!(buckets.into_iter().eq([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128]));
    }
}
