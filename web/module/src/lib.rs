//! Links the engine into a wasm module. It is a crate apart so that linking can optimise for speed, which the CPU
//! kernels need, while the engine is compiled for size.

extern crate tensorweft_web;
