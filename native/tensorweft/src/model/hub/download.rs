//! Brings one file into the cache. It gets its name there only once its size and hash are right.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tensorweft_compiler::note;
use tensorweft_formats::io_error;

use super::cache::Cache;
use super::client::{Client, Metadata};
use super::name::is_hash;
use super::progress::Progress;
use super::retry::{Failure, Retries, with_retries};
use crate::Result;

const CHUNK_BYTES: usize = 256 << 10;

struct Download<'a> {
    client: &'a Client,
    cache: &'a Cache,
    commit: &'a str,
    file: &'a str,
    metadata: Metadata,
    /// It outlasts a failed run, and the next goes on from its end.
    partial: PathBuf,
}

/// `name` is for messages.
pub fn download(client: &Client, cache: &Cache, commit: &str, file: &str, name: &str) -> Result<()> {
    let metadata = with_retries(name, || client.metadata(commit, file))?;
    let etag = metadata.etag.clone();
    let _lock = cache.lock(&etag, name);
    let partial = cache.blob(&format!("{etag}.incomplete"));
    let download = Download { client, cache, commit, file, metadata, partial };
    if download.is_right(&cache.snapshot(commit).join(file)) {
        return Ok(());
    }
    cache.note_mismatch(commit, file, &download.metadata);
    if !download.is_right(&cache.blob(&etag)) {
        if !is_hash(&etag) {
            note(format_args!("the server gives no hash for {name}, so only its size is checked"));
        }
        download.complete(name)?;
    }
    cache.link(commit, file, &etag).map_err(|error| Failure::Local(error).explain(name))
}

impl Download<'_> {
    fn is_right(&self, path: &Path) -> bool {
        self.cache.matches(path, &self.metadata)
    }

    fn received(&self) -> u64 {
        self.partial.metadata().map_or(0, |found| found.len())
    }

    fn complete(&self, name: &str) -> Result<()> {
        let mut progress = Progress::new(name, self.metadata.size);
        let mut retries = Retries::new(name);
        let mut furthest = self.received();
        while let Err(failure) = self.attempt(&mut progress) {
            if let Failure::Corrupt = failure {
                _ = fs::remove_file(&self.partial);
            }
            if self.received() > furthest {
                furthest = self.received();
                retries.reset();
            }
            retries.after(&failure)?;
        }
        Ok(())
    }

    fn attempt(&self, progress: &mut Progress) -> Result<(), Failure> {
        let opened = File::options().write(true).create(true).truncate(false).open(&self.partial);
        let mut partial = opened.map_err(|cause| self.unwritable(&cause))?;
        if self.received() < self.metadata.size {
            self.receive(&mut partial, progress)?;
        }
        partial.sync_all().map_err(|cause| self.unwritable(&cause))?;
        drop(partial);
        let blob = self.cache.blob(&self.metadata.etag);
        let outcome = match self.is_right(&self.partial) {
            true => fs::rename(&self.partial, &blob).map_err(|cause| self.unwritable(&cause)),
            false => Err(Failure::Corrupt),
        };
        // Without locks, another job may have finished the same file first.
        outcome.or_else(|failure| if self.is_right(&blob) { Ok(()) } else { Err(failure) })
    }

    fn receive(&self, partial: &mut File, progress: &mut Progress) -> Result<(), Failure> {
        let size = self.metadata.size;
        let resume_at = partial.metadata().map_err(|cause| self.unwritable(&cause))?.len();
        let (mut position, mut body) = self.client.content(self.commit, self.file, resume_at)?;
        partial.seek(SeekFrom::Start(position)).map_err(|cause| self.unwritable(&cause))?;
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let cut_off = format!("it stopped after {position} of {size} bytes");
            let len = match body.read(&mut chunk) {
                Ok(0) | Err(_) if position == size => return Ok(()),
                Ok(0) => return Err(Failure::Network(cut_off)),
                Err(cause) => return Err(Failure::Network(format!("{cut_off} ({cause})"))),
                Ok(len) => len,
            };
            position += len as u64;
            if position > size {
                return Err(Failure::Corrupt);
            }
            partial.write_all(&chunk[..len]).map_err(|cause| self.unwritable(&cause))?;
            progress.show(position);
        }
    }

    fn unwritable(&self, cause: &std::io::Error) -> Failure {
        Failure::Local(io_error("write", &self.partial, cause))
    }
}
