//! Ops that take several nodes, as functions over a [`Graph`](tensorweft_graph::Graph) with typed options. The importers
//! and `Tensor` both call them, so each op is written once.
//!
//! Dims may be symbolic. Where an op needs the number, as a DFT does its length, the error says so, and
//! [`Error::needs_known_size`](tensorweft_graph::Error::needs_known_size) holds. Half floats are computed in f32 and
//! rounded once.
//!
//! This crate knows nothing of file formats or languages. It is internal: its API is outside the compatibility promise.

mod check;
mod complex;
mod distinct;
mod einsum;
mod fft;
pub mod math;
mod nms;
mod pad;
mod precision;
pub mod random;
mod recurrent;
mod repeat;
mod resize;
mod rope;
mod signal;
mod sort;
mod table;

pub use check::{lengths_within, shape_of_rank};
pub use complex::Complex;
pub use distinct::{Distinct, distinct, nonzero, nonzero_positions, sort_keys};
pub use einsum::einsum;
pub use nms::{BoxFormat, NmsOptions, non_max_suppression};
pub use pad::{Border, pad_from_inside};
pub use precision::{as_float, narrow, widen};
pub use recurrent::{RecurrentInputs, RecurrentOptions, RecurrentOutputs, default_activations, recurrent};
pub use repeat::{repeat_interleave, tile};
pub use resize::{AspectRatio, Coordinates, Filter, ResizeAxis, ResizeOptions, ResizeTarget, Rounding, resize};
pub use rope::{RopeOptions, rope};
pub use signal::{DftOptions, MelOptions, StftOptions, cosine_window, dft, mel_weights, stft};
pub use sort::{Order, Sorted, search_sorted, sort, top_k};
pub use table::table;
