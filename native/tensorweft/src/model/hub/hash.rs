//! The hashes by which the hub names content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use aws_lc_rs::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

const CHUNK_BYTES: usize = 256 << 10;

/// A large file is named by the SHA-256 of its content. Any other has Git's name, which hashes a header too.
pub fn has_hash(path: &Path, hash: &str) -> io::Result<bool> {
    let git_header = format!("blob {}\0", path.metadata()?.len());
    let matches = |algorithm, header| digest(algorithm, header, path).map(|found| found.eq_ignore_ascii_case(hash));
    match hash.len() {
        40 => matches(&SHA1_FOR_LEGACY_USE_ONLY, &git_header[..]),
        _ => Ok(matches(&SHA256, "")? || matches(&SHA256, &git_header)?),
    }
}

fn digest(algorithm: &'static Algorithm, header: &str, path: &Path) -> io::Result<String> {
    let mut context = Context::new(algorithm);
    context.update(header.as_bytes());
    let mut file = File::open(path)?;
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()),
            len => context.update(&chunk[..len]),
        }
    }
}
