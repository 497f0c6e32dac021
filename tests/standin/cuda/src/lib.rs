//! A stand-in for NVIDIA's `libcuda.so.1`, for tests: it interprets PTX on the host, and is stricter than a card.
//!
//! It is written from the PTX ISA and `cuda.h`, and may use nothing of Tensorweft's, so that it cannot inherit the
//! printer's mistakes. What it finds goes to stderr, on a line that starts with `stand-in:`. The environment describes
//! the machine; see `settings.rs`.

mod api;
mod machine;
mod ptx;
mod settings;
mod status;
