//! Graph-to-graph passes. Each takes its graph by value, so that weights it replaces are freed at once.

mod fold_affine;
mod fold_constants;
mod fuse_rotary;
mod legalise;
mod merge_products;
mod pattern;
mod raise;
mod raise_attention;
mod raise_band;
mod raise_dynamic;
mod raise_gelu;
mod raise_norm;
mod raise_quantised;
mod share_heads;
mod simplify;
mod split_sums;

pub use fold_affine::fold_affine;
pub use fold_constants::settle_weights;
pub use fuse_rotary::fuse_rotary;
pub use legalise::legalise;
pub use merge_products::merge_products;
pub use raise::raise;
pub use raise_band::raise_band;
pub use raise_dynamic::raise_dynamic;
pub use raise_quantised::raise_quantised;
pub use share_heads::share_heads;
pub use simplify::simplify;
pub use split_sums::split_sums;
