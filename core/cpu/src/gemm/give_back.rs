//! Lets a model's file drop a matrix whose packed form can give it back. Only wasm's files need that: others are mapped.

use tensorweft_compiler::View;
use tensorweft_graph::{Array, DType, Sizes};

use crate::strided::Strided;

/// `column` writes a column of `view`, whose last axis numbers them, with bytes as unsigned ones.
pub fn offer(source: &Array, view: &View, column: impl Fn(usize, &mut [u8]) + Send + Sync + 'static) {
    if !cfg!(target_family = "wasm") || view.dense_order(&source.len().into()).is_none() {
        return;
    }
    let Ok(view) = Strided::new(view, &Sizes::new()) else { return };
    let (size, flip) = (source.dtype().size(), if source.dtype() == DType::I8 { 0x80 } else { 0 });
    source.bytes().leave_to(move |original: &mut [u8]| {
        let mut elements = vec![0; view.row_count() * size];
        for number in 0..view.columns {
            column(number, &mut elements);
            for (row, element) in elements.chunks_exact(size).enumerate() {
                let place = &mut original[view.at(row, number) as usize * size..];
                place.iter_mut().zip(element).for_each(|(out, byte)| *out = byte ^ flip);
            }
        }
    });
}
