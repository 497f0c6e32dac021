//! The list of families.

mod backward;
mod band_masks;
mod blocks;
mod chains;
mod composites;
mod cpu;
mod decoder;
mod elementwise;
mod exact;
mod folds;
mod gpu;
mod graphs;
mod layouts;
mod movement;
mod packed;
mod quantised;
mod recurrent;
mod sampling;
mod searches;
mod split_k;
mod tensor_cores;
mod tiled;
mod training;

pub use self::band_masks::BAND_SPELLINGS;
pub use self::cpu::CPU_FAMILIES;
pub use self::gpu::GPU_FAMILIES;
pub use self::tiled::{EVERY_TILE, PRODUCTION_SIZES};
use crate::Family;

macro_rules! families {
    ($($module:ident::$name:ident * $count:expr,)*) => {
        pub const FAMILIES: &[Family] = &[$(Family { name: stringify!($name), count: $count, build: $module::$name },)*];
    };
}

families! {
    elementwise::edge_values * 13,
    elementwise::casts * 13,
    elementwise::broadcast_maps * 60,
    exact::written_order * 8,
    exact::whole_quotients * 6,
    movement::views * 50,
    movement::concat * 40,
    movement::gather * 40,
    layouts::transposes * 24,
    layouts::channel_norms * 12,
    layouts::dense_blocks * 8,
    layouts::channel_shuffles * 4,
    layouts::column_scans * 4,
    folds::reduce * 80,
    folds::long_reduce * 8,
    folds::scan * 24,
    folds::softmax * 36,
    folds::norm * 36,
    composites::matmul * 80,
    composites::large_matmul * 10,
    composites::conv * 70,
    composites::large_conv * 8,
    composites::wide_conv * 8,
    composites::grouped_conv * 25,
    composites::padded_conv * 8,
    composites::video_conv * 2,
    composites::depthwise * 30,
    composites::pool * 36,
    composites::attention * 40,
    band_masks::band_attention * 30,
    band_masks::band_gradients * 10,
    band_masks::exported_masks * 28,
    quantised::quantised_weights * 36,
    quantised::integer_products * 36,
    quantised::integer_depthwise * 12,
    quantised::integer_regions * 6,
    quantised::storage_types * 10,
    quantised::requantised_ties * 4,
    packed::block_activations * 16,
    packed::dynamic_products * 12,
    blocks::block_matmul * 16,
    blocks::block_tiles * 12,
    blocks::block_rows * 12,
    blocks::half_kv_attention * 10,
    searches::scatter * 20,
    searches::rank * 16,
    searches::top_k * 8,
    searches::sort * 12,
    recurrent::recurrent * 24,
    recurrent::wide_recurrent * 6,
    recurrent::recurrent_gradients * 14,
    sampling::sample * 10,
    backward::conv_gradients * 30,
    backward::large_conv_gradients * 3,
    backward::narrow_conv_gradients * 12,
    backward::pool_gradients * 20,
    backward::attention_gradients * 14,
    backward::layer_gradients * 21,
    training::batch_statistics * 6,
    training::optimiser_updates * 3,
    graphs::exported_patterns * 36,
    graphs::sibling_products * 6,
    decoder::grouped_attention * 12,
    decoder::rotary * 20,
    decoder::gated_mlp * 12,
    decoder::cache_updates * 8,
    graphs::mobile_layers * 20,
    graphs::masked_garbage * 4,
    graphs::random_graphs * 60,
}
