//! The ops of the domain `ai.onnx.ml`, which scikit-learn, XGBoost and LightGBM export to.

pub mod features;
pub mod linear;
mod scores;
pub mod svm;
pub mod trees;
