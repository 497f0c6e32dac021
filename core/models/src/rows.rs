//! Weights that are made from others as they are read, so that only the packed form stays in memory.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_graph::{Bytes, RemoteFile};

struct DerivedRows<F> {
    source: Bytes,
    source_row_bytes: usize,
    row_bytes: usize,
    make: F,
}

/// `source` is so many `rows`. `make` appends `row_bytes` for the one that it is given.
pub(crate) fn derived_rows(
    source: &Bytes,
    rows: usize,
    row_bytes: usize,
    make: impl Fn(&[u8], &mut Vec<u8>) + Send + Sync + 'static,
) -> Bytes {
    let file = DerivedRows { source: source.clone(), source_row_bytes: source.len() / rows, row_bytes, make };
    Bytes::remote(Arc::new(file), rows * row_bytes)
}

impl<F: Fn(&[u8], &mut Vec<u8>) + Send + Sync> RemoteFile for DerivedRows<F> {
    fn read(&self, range: Range<usize>, copy: &mut Vec<u8>) {
        /// Of the source, what is in memory at a time.
        const PIECE_BYTES: usize = 1 << 20;
        let rows = range.start / self.row_bytes..range.end.div_ceil(self.row_bytes);
        let at_a_time = PIECE_BYTES.div_ceil(self.source_row_bytes);
        let mut made = Vec::new();
        for first in rows.clone().step_by(at_a_time) {
            let count = at_a_time.min(rows.end - first);
            let piece = self.source.peek(first * self.source_row_bytes, count * self.source_row_bytes);
            made.clear();
            piece.chunks_exact(self.source_row_bytes).for_each(|row| (self.make)(row, &mut made));
            piece.release();
            let start = first * self.row_bytes;
            copy.extend_from_slice(&made[range.start.saturating_sub(start)..made.len().min(range.end - start)]);
        }
    }
}
