//! The steps that a graph is drawn from. Each takes a value of any type, and adapts it if it must.

mod folds;
mod gemms;
mod maps;
mod movement;
mod patterns;

use tensorweft_graph::{Result, Value};

use super::draw::Draw;

type OpGenerator = fn(&mut Draw, Value) -> Result<Value>;

/// Each with its odds.
pub const OP_GENERATORS: &[(OpGenerator, usize)] = &[
    (maps::unary, 10),
    (maps::binary, 18),
    (maps::select, 3),
    (maps::cast, 4),
    (maps::quantise, 1),
    (maps::positions, 1),
    (movement::view, 16),
    (movement::concat, 4),
    (movement::gather, 3),
    (movement::scatter, 2),
    (movement::update, 1),
    (folds::reduce, 6),
    (folds::scan, 2),
    (folds::rows, 4),
    (folds::top_k, 1),
    (gemms::matmul, 5),
    (gemms::conv, 3),
    (gemms::pool, 2),
    (gemms::attention, 2),
    (gemms::quantised, 2),
    (patterns::gelu, 1),
    (patterns::norm, 1),
    (patterns::attention, 1),
    (patterns::siblings, 1),
    (patterns::dequantised_gemm, 1),
];
