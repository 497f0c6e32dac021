//! Graph-to-graph passes. Each takes its graph by value, so that weights it replaces are freed at once.

mod fold_affine;
mod fold_constants;
mod legalise;
mod pattern;
mod raise;
mod raise_attention;
mod raise_gelu;
mod raise_norm;
mod simplify;

pub use fold_affine::fold_affine;
pub use legalise::legalise;
pub use raise::raise;
pub use simplify::simplify;
