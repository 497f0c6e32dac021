//! The ONNX importer, on models whose bytes are built here.

mod loading;
mod model;
mod ops;
mod shapes;
