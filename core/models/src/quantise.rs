//! Rounds a checkpoint's matrices to blocks of 8 or 4 bits, each when it is first needed.

use tensorweft_formats::gguf::StoredTensor;
use tensorweft_graph::{Array, BlockFormat, DType, Error, Result, f16};

use crate::rows::derived_rows;
use crate::{Pretrained, Weights};

/// What the layers that hold a row for each token or position have in their names. 4 bits cost these the most.
const EMBEDDINGS: [&str; 6] = ["embed", "lm_head", "shared", "wte", "wpe", "proj_out"];
/// A smaller matrix, such as a classifier's, would save next to nothing.
const FEWEST_ROWS: usize = 32;

impl Pretrained {
    /// With its linear layers in Q8_0 or Q4_0, its embeddings in Q8_0, and a KV cache of f16. A matrix whose rows are no
    /// whole blocks stays as it is.
    pub fn quantised(&self, bits: u32) -> Result<Self> {
        let format = match bits {
            8 => BlockFormat::Q8_0,
            4 => BlockFormat::Q4_0,
            _ => {
                return Err(
                    Error::invalid(format!("weights cannot be quantised to {bits} bits")).with_help("give 8 or 4")
                );
            }
        };
        if self.weights.has_blocks() {
            return Err(Error::invalid(format!("{} is quantised already", self.name))
                .with_help("take it as it is, or quantise the float model that it was made from"));
        }
        self.ensure_untrained("quantisation")?;
        let mut weights = Weights::default();
        for (name, array) in self.weights.iter() {
            let is_embedding = EMBEDDINGS.iter().any(|part| name.contains(part));
            let is_transposed = self.has_transposed_weights() && !is_embedding;
            let format = if is_embedding { BlockFormat::Q8_0 } else { format };
            let blocks = if name.ends_with(".weight") { in_blocks(array, format, is_transposed)? } else { None };
            let format = blocks.as_ref().map(|_| format);
            weights.insert(name.clone(), StoredTensor { array: blocks.unwrap_or_else(|| array.clone()), format });
        }
        if !weights.has_blocks() {
            return Err(Error::unsupported(format!("{} has no matrix that can be quantised", self.name))
                .with_help("take it as it is; a linear layer's inputs must be a multiple of 32"));
        }
        Ok(Self { weights: weights.into(), is_compact: true, ..self.clone() })
    }
}

/// With a row for each output, which is a column of `array` if that `is_transposed`.
fn in_blocks(array: &Array, format: BlockFormat, is_transposed: bool) -> Result<Option<Array>> {
    let (&[height, width], dtype) = (array.shape(), array.dtype()) else { return Ok(None) };
    let [rows, columns] = if is_transposed { [width, height] } else { [height, width] };
    let is_suited = matches!(dtype, DType::F16 | DType::BF16 | DType::F32) && rows >= FEWEST_ROWS && columns > 0;
    let Some(row_bytes) = format.row_bytes(columns).filter(|_| is_suited) else { return Ok(None) };
    let bytes = match is_transposed {
        false => {
            derived_rows(array.bytes(), rows, row_bytes, move |row, out| format.quantise(&widened(dtype, row), out))
        }
        true => derived_rows(array.bytes(), 1, rows * row_bytes, move |matrix, out| {
            let floats = widened(dtype, matrix);
            for row in 0..rows {
                format.quantise(&floats[row..].iter().copied().step_by(rows).collect::<Vec<_>>(), out);
            }
        }),
    };
    Array::from_bytes(DType::U8, vec![rows, row_bytes], bytes).map(Some)
}

fn widened(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    match dtype {
        DType::F16 => bytes.as_chunks().0.iter().map(|&half| f16::from_le_bytes(half).to_f32()).collect(),
        DType::BF16 => bytes.as_chunks().0.iter().map(|&[low, high]| f32::from_le_bytes([0, 0, low, high])).collect(),
        _ => bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect(),
    }
}
