//! Which form of a kernel suits the sizes of a run.

use tensorweft_compiler::{Kernel, Plan, Tiling, Tuning, Work};
use tensorweft_graph::{Dim, Result, Sizes};

use super::index::count;
use super::quantised::{Route, prepared_bytes};
use super::tiling::{GemmConfig, attention_tile, gemm_dims, usual_parts};
use super::top_k::TopK;
use super::{MAX_BUFFERS, cores, gemv, recurrent, reduce, thin_attention};
use crate::target::Abilities;

/// The most partial results that a kernel leaves for its second launch. Past that it has work enough for any GPU.
const MAX_PARTIALS: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    /// For so few results that the general form would leave the GPU idle: a GEMV, attention for a few queries, or a
    /// reduction in two launches.
    pub(super) thin: bool,
    /// For a product that is not a GEMV.
    pub(super) gemm: Option<GemmConfig>,
    /// For attention on matrix instructions.
    pub(super) attention: cores::attention::Tile,
    /// Of a product's depth.
    pub(super) parts: u32,
    pub(super) top_k: Option<TopK>,
    /// For a quantised product.
    pub(super) route: Option<Route>,
}

impl Form {
    pub(super) const GENERAL: Self = Self {
        thin: false,
        gemm: None,
        attention: cores::attention::Tile::SMALLEST,
        parts: 1,
        top_k: None,
        route: None,
    };

    pub(crate) fn of(plan: &Plan, kernel: &Kernel, sizes: &Sizes, can: &Abilities, tuning: &Tuning) -> Result<Self> {
        match &kernel.work {
            Work::TopK { source, shape, .. } => {
                return Ok(Self { top_k: Some(TopK::choose(kernel, source, shape, sizes)?), ..Self::GENERAL });
            }
            Work::Recurrent { .. } => return Ok(Self::GENERAL),
            _ => {}
        }
        let thin = match kernel.work.product() {
            Work::MatMul { a, b } => gemv::suits(a, b, sizes)?,
            Work::Reduce { .. } => reduce::should_split(kernel, sizes)?,
            Work::Attention { q, v, .. } => thin_attention::suits(q, v, sizes)?,
            _ => false,
        };
        let mut form = Self { thin, ..Self::GENERAL };
        let measured = if gemm_dims(kernel).is_some() { tuning.look_up(plan, kernel, sizes)? } else { None };
        match measured {
            Some(Tiling { tile, parts }) => form = Self { thin: tile.is_none(), parts, ..form },
            None => form.parts = usual_parts(plan, kernel, thin, can).unwrap_or(1),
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
        if !(form.thin && matches!(kernel.work.product(), Work::MatMul { .. })) {
            let tiling = Tiling { tile: measured.and_then(|tiling| tiling.tile), parts: form.parts };
            form.gemm = GemmConfig::choose(plan, kernel, sizes, can, tiling)?;
        }
        if let Work::Attention { q, .. } = &kernel.work
            && !form.thin
            && can.mma_for(plan.buffer(q.buffer).dtype).is_some()
        {
            form.attention = attention_tile(q, sizes, can)?;
        }
        if let Some(x) = kernel.work.operands().first() {
            form.route = Route::of(&kernel.work, plan.buffer(x.buffer).dtype, form.thin, can);
        }
        Ok(form)
    }

    /// The size of each of [`SCRATCH_BUFFERS`](super::SCRATCH_BUFFERS) that the kernel uses.
    pub(crate) fn scratch_bytes(self, kernel: &Kernel, sizes: &Sizes) -> Result<[Option<usize>; 2]> {
        let at = |bytes: Option<Dim>| bytes.map(|bytes| bytes.size_at(sizes)).transpose();
        let size = match &kernel.work {
            Work::Reduce { source, .. } => source.dtype().accumulator().size(),
            _ => size_of::<f32>(),
        };
        let partials = self.partials(kernel).map(|partials| partials * size);
        let [ranges, activations] = self.route.map_or([None, None], |route| prepared_bytes(kernel, route));
        Ok([at(partials)?.max(at(ranges)?), at(activations)?])
    }

    fn partials(self, kernel: &Kernel) -> Option<Dim> {
        match kernel.work.product() {
            Work::Reduce { .. } if self.thin => Some(count(kernel.shape()) * reduce::PARTS),
            Work::Attention { q, v, .. } if self.thin => thin_attention::partials(q, v).map(|shape| count(&shape)),
            Work::TopK { shape, .. } => self.top_k?.scratch_words(shape),
            Work::Recurrent { recurrence, operands } => recurrent::reset_states(recurrence, operands),
            _ => (self.parts > 1).then(|| count(kernel.shape()) * self.parts as usize),
        }
    }
}
