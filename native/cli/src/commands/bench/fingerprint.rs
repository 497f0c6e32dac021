//! Knows a model's file by its content, whatever its name. The benchmark page computes the same.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use sha2::{Digest, Sha256};

const END_BYTES: u64 = 1 << 20;

/// The SHA-256 of its length in decimal, its first MiB and its last.
pub fn of(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let len = file.metadata()?.len();
    let mut sample = len.to_string().into_bytes();
    for start in [0, len.saturating_sub(END_BYTES)] {
        file.seek(SeekFrom::Start(start))?;
        file.by_ref().take(END_BYTES).read_to_end(&mut sample)?;
    }
    Ok(Sha256::digest(sample).iter().map(|byte| format!("{byte:02x}")).collect())
}
