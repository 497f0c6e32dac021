//! Checksums of arrays and files. Checkpoints store them, so what goes into one must never change.

use std::io::{self, Write};

use tensorweft_graph::{Array, DType};

/// How much of an array is read at a time. One that lies in a mapped file need not fit in memory.
pub(crate) const CHUNK_BYTES: usize = 4 << 20;

/// CRC-32C, which finds accidents and not forgeries.
#[derive(Default)]
pub(crate) struct Checksum(u32);

impl Checksum {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0 = crc32c::crc32c_append(self.0, bytes);
    }

    pub fn add_sizes(&mut self, sizes: &[usize]) {
        sizes.iter().for_each(|&size| self.add(&(size as u64).to_le_bytes()));
    }

    pub fn add_type(&mut self, dtype: DType, shape: &[usize]) {
        self.add(dtype.to_string().as_bytes());
        self.add_sizes(shape);
    }

    pub fn add_array(&mut self, array: &Array) {
        self.add_type(array.dtype(), array.shape());
        for chunk in array.bytes().chunks(CHUNK_BYTES) {
            self.add(chunk);
            array.bytes().release();
        }
    }

    /// Never 0.
    pub fn value(&self) -> u64 {
        u64::from(self.0) | 1 << 32
    }
}

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
