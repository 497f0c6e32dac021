//! Runs the real `weft` on models, images and tokenizers that the tests write themselves.

mod bad_input;
mod bench;
mod check;
mod devices;
mod doctor;
#[cfg(feature = "hub")]
mod hub;
mod images;
mod inspect;
mod onnx;
mod public_api;
mod run;
mod selftest;
mod support;
mod text;
mod workloads;
