//! Graph-to-graph passes. Each takes its graph by value, so that weights it replaces are freed at once.

mod channel_norms;
mod exactness;
mod fold_affine;
mod fold_constants;
mod fuse_qkv;
mod fuse_rotary;
mod group_queries;
mod half_weights;
mod legalise;
mod pattern;
mod planar_convs;
mod raise;
mod raise_attention;
mod raise_band;
mod raise_dynamic;
mod raise_gelu;
mod raise_norm;
mod raise_quantised;
mod simplify;
mod split_k;

pub use channel_norms::decompose_channel_norms;
pub use fold_affine::fold_affine;
pub use fold_constants::fold_packed_weights;
pub use fuse_qkv::fuse_qkv;
pub use fuse_rotary::fuse_rotary;
pub use group_queries::group_queries;
pub use half_weights::keep_half_weights;
pub use legalise::legalise;
pub use planar_convs::make_convs_planar;
pub use raise::raise;
pub use raise_band::raise_band;
pub use raise_dynamic::raise_dynamic;
pub use raise_quantised::raise_quantised;
pub use simplify::simplify;
pub use split_k::split_k;
