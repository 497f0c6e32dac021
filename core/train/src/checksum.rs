//! Checksums of arrays and files. Checkpoints store them, so what goes into one must never change.

use std::io::{self, Write};

use tensorweft_graph::Array;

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

    pub fn add_array(&mut self, array: &Array) {
        self.add(array.dtype().to_string().as_bytes());
        self.add_sizes(array.shape());
        self.add(array.bytes());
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
