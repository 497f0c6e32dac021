//! PTX and HIP as targets: one step makes a program legal for both, and each has its printer.
//!
//! A module has one entry, `weft_main`. It takes a pointer for each buffer, a word for each argument and then any
//! tensor maps, and runs on a flat grid. Every name is made up here, so nothing from a model reaches the text.

pub(crate) mod hip;
mod legalise;
pub(crate) mod ptx;
mod unroll;

pub(crate) use legalise::legalise;
