//! Long recordings in overlapping chunks.

use std::ops::Range;

use tensorweft_graph::Result;

use crate::settings::Settings;

/// A part of a recording. Its margins overlap its neighbours, and are only context.
pub struct Chunk {
    pub samples: Range<usize>,
    pub left: usize,
    pub right: usize,
}

/// The options `chunk_length_s` and `stride_length_s`.
#[derive(Clone, Copy)]
pub struct Chunking {
    length: usize,
    margins: [usize; 2],
}

impl Chunking {
    /// Lengths are multiples of `unit` samples.
    pub fn read(options: &Settings, default: Option<f64>, rate: usize, unit: usize) -> Result<Option<Self>> {
        let margins = options.get::<Vec<f64>>("stride_length_s")?;
        let Some(seconds) = options.get::<f64>("chunk_length_s")?.or(default).filter(|&seconds| seconds != 0.0) else {
            return Ok(None);
        };
        let samples =
            |seconds: f64| ((seconds * rate as f64 / unit as f64).round_ties_even() as usize).saturating_mul(unit);
        let margins @ [left, right] = match margins.as_deref() {
            None => [samples(seconds / 6.0); 2],
            Some(&[both]) => [samples(both); 2],
            Some(&[left, right]) => [samples(left), samples(right)],
            Some(_) => return Err(options.wrong("stride_length_s", "one number, or two")),
        };
        if samples(seconds) <= left.saturating_add(right) {
            return Err(options.wrong("chunk_length_s", "more than its two strides together"));
        }
        Ok(Some(Self { length: samples(seconds), margins }))
    }

    pub fn length(self) -> usize {
        self.length
    }

    pub fn cut(self, total: usize) -> Vec<Chunk> {
        let [left, right] = self.margins;
        let mut chunks = Vec::new();
        for start in (0..total).step_by(self.length - left - right) {
            let end = start.saturating_add(self.length).min(total);
            let left = if start == 0 { 0 } else { left };
            if end - start > left {
                chunks.push(Chunk { samples: start..end, left, right: if end == total { 0 } else { right } });
            }
            if end == total {
                break;
            }
        }
        chunks
    }
}
