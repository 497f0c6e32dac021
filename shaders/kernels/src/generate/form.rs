//! Which form of a kernel suits the sizes of a run.

use tensorweft_compiler::{Kernel, Plan, Tiling, Tuning, Work};
use tensorweft_graph::{Dim, Result, Sizes};

use super::index::count;
use super::quantised::{Route, prepared_bytes};
use super::tiling::{GemmConfig, attention_tile, gemm_dims, usual_split_k};
use super::top_k::TopK;
use super::{MAX_BUFFERS, attention_gradient, flash_decoding, gemv, recurrent, reduce, tensor_cores};
use crate::target::Abilities;

/// The most partial results that a kernel leaves for its second launch. Past that it has work enough for any GPU.
const MAX_PARTIALS: usize = 1 << 24;

/// All but `General` are for so few results that it would leave the GPU idle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Algorithm {
    General,
    Gemv,
    FlashDecoding,
    TwoPassReduction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    pub(super) algorithm: Algorithm,
    /// For a matmul or conv that is not a GEMV.
    pub(super) gemm: Option<GemmConfig>,
    /// For attention on matrix instructions.
    pub(super) attention: tensor_cores::attention::Tile,
    /// The number of splits of K.
    pub(super) split_k: u32,
    pub(super) top_k: Option<TopK>,
    /// For a quantised matmul or conv.
    pub(super) route: Option<Route>,
}

impl Form {
    pub(super) const GENERAL: Self = Self {
        algorithm: Algorithm::General,
        gemm: None,
        attention: tensor_cores::attention::Tile::SMALLEST,
        split_k: 1,
        top_k: None,
        route: None,
    };

    pub(crate) fn of(plan: &Plan, kernel: &Kernel, sizes: &Sizes, can: &Abilities, tuning: &Tuning) -> Result<Self> {
        match &kernel.work {
            Work::TopK { source, shape, .. } => {
                return Ok(Self { top_k: Some(TopK::choose(kernel, source, shape, sizes)?), ..Self::GENERAL });
            }
            Work::Recurrent { .. } | Work::RecurrentGradient { .. } | Work::AttentionGradient { .. } => {
                return Ok(Self::GENERAL);
            }
            _ => {}
        }
        let algorithm = match kernel.work.gemm() {
            Work::MatMul { a, b } if gemv::suits(a, b, sizes)? => Algorithm::Gemv,
            Work::Reduce { .. } if reduce::should_split(kernel, sizes)? => Algorithm::TwoPassReduction,
            Work::Attention { q, v, .. } if flash_decoding::suits(q, v, sizes)? => Algorithm::FlashDecoding,
            _ => Algorithm::General,
        };
        let mut form = Self { algorithm, ..Self::GENERAL };
        let measured = if gemm_dims(kernel).is_some() { tuning.look_up(plan, kernel, sizes)? } else { None };
        match measured {
            Some(tiling) => {
                form.algorithm = if tiling.tile.is_none() { Algorithm::Gemv } else { Algorithm::General };
                form.split_k = tiling.split_k;
            }
            None => form.split_k = usual_split_k(plan, kernel, form.is_gemv(), can).unwrap_or(1),
        }
        // The second launch binds the partial results beside the output and all that the epilogue reads.
        let has_binding = kernel.epilogue.accesses().count() + 2 <= MAX_BUFFERS;
        form = match form.partials(kernel) {
            Some(partials) if !has_binding || partials.size_at(sizes)? > MAX_PARTIALS => {
                // Flash-decoding and a two-pass reduction need their second launch. A GEMV does not.
                let algorithm = if form.split_k > 1 { form.algorithm } else { Algorithm::General };
                Self { algorithm, split_k: 1, ..form }
            }
            _ => form,
        };
        if !(form.is_gemv() && matches!(kernel.work.gemm(), Work::MatMul { .. })) {
            let tiling = Tiling { tile: measured.and_then(|tiling| tiling.tile), split_k: form.split_k };
            form.gemm = GemmConfig::choose(plan, kernel, sizes, can, tiling)?;
        }
        if let Work::Attention { q, .. } = &kernel.work
            && form.algorithm == Algorithm::General
            && can.mma_for(plan.buffer(q.buffer).dtype).is_some()
        {
            form.attention = attention_tile(q, sizes, can)?;
        }
        if let Some(x) = kernel.work.operands().first() {
            form.route = Route::of(&kernel.work, plan.buffer(x.buffer).dtype, form.is_gemv(), can);
        }
        Ok(form)
    }

    /// What tells a batch's launches with a split reduction from those without.
    pub(crate) fn of_batch(is_split: bool) -> Self {
        Self { algorithm: if is_split { Algorithm::TwoPassReduction } else { Algorithm::General }, ..Self::GENERAL }
    }

    pub(super) fn is_gemv(self) -> bool {
        self.algorithm == Algorithm::Gemv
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
        match kernel.work.gemm() {
            Work::Reduce { .. } if self.algorithm == Algorithm::TwoPassReduction => {
                Some(count(kernel.shape()) * reduce::SPLITS)
            }
            Work::Attention { q, v, .. } if self.algorithm == Algorithm::FlashDecoding => {
                flash_decoding::partials(q, v).map(|shape| count(&shape))
            }
            Work::AttentionGradient { operands, .. } => Some(attention_gradient::scratch_len(&operands[0])),
            Work::TopK { shape, .. } => self.top_k?.scratch_words(shape),
            Work::Recurrent { recurrence, operands } => recurrent::reset_states(recurrence, operands),
            _ => (self.split_k > 1).then(|| count(kernel.shape()) * self.split_k as usize),
        }
    }
}
