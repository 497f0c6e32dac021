//! Code objects on disk, since hiprtc takes a good part of a second for each.
//!
//! A file is named by the hash of all that went into it. It holds a hash of its name and its code, then the code. The
//! runtime trusts what it is given, so a file that fails that check is never loaded, and is built again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use tensorweft_driver::{cache_folder, note};

const EXTENSION: &str = "hsaco";
const CAP_BYTES: u64 = 256 << 20;

pub(crate) struct Cache {
    folder: Option<PathBuf>,
    /// The compiler's version and options, which name the target.
    compiler: String,
    cap_bytes: u64,
    complained: Once,
}

fn hash(first: &str, second: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(first).chain_update([0]).chain_update(second).finalize().into()
}

impl Cache {
    pub(crate) fn for_user(compiler: String) -> Self {
        Self { folder: cache_folder("rocm"), compiler, cap_bytes: CAP_BYTES, complained: Once::new() }
    }

    pub(crate) fn get_or_build<E>(
        &self,
        source: &str,
        build: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let Some(folder) = &self.folder else { return build() };
        let name: String = hash(&self.compiler, source.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect();
        let path = folder.join(&name).with_extension(EXTENSION);
        if let Ok(file) = fs::read(&path) {
            if let Some((_, code)) = file.split_first_chunk().filter(|(sum, code)| **sum == hash(&name, code)) {
                _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
                return Ok(code.to_vec());
            }
            note(format_args!("the cached kernel {} is damaged, so it is compiled again", path.display()));
        }
        let code = build()?;
        if let Err(error) = self.store(folder, &path, &[&hash(&name, &code)[..], &code].concat()) {
            self.complained.call_once(|| {
                let folder = folder.display();
                note(format_args!(
                    "kernels cannot be cached in {folder} ({error}); set WEFT_CACHE_DIR to another folder"
                ));
            });
        }
        Ok(code)
    }

    fn store(&self, folder: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.persist(path)?;
        self.trim(folder)
    }

    /// Removes what was used longest ago. Another process may be doing the same.
    fn trim(&self, folder: &Path) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let (path, facts) = (entry.path(), entry.metadata().ok()?);
            (path.extension()? == EXTENSION).then_some((facts.modified().ok()?, facts.len(), path))
        };
        let (mut files, mut total): (Vec<_>, u64) = (fs::read_dir(folder)?.flatten().filter_map(describe).collect(), 0);
        files.sort();
        for (_, bytes, path) in files.into_iter().rev() {
            total += bytes;
            if total > self.cap_bytes {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(folder: &Path, compiler: &str) -> Cache {
        Cache { folder: Some(folder.into()), compiler: compiler.into(), cap_bytes: 300, complained: Once::new() }
    }

    fn builds(cache: &Cache, source: &str) -> bool {
        let (code, mut built) = (source.repeat(100).into_bytes(), false);
        let found = cache.get_or_build(source, || {
            built = true;
            Ok::<_, ()>(code.clone())
        });
        assert_eq!(found, Ok(code));
        built
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn the_key_has_the_source_and_the_compiler() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = ["6.3 gfx90a", "6.3 gfx942"].map(|compiler| cache(folder.path(), compiler));
        let uses = [(&first, "a"), (&first, "a"), (&second, "a"), (&second, "b")];
        assert_eq!(uses.map(|(cache, source)| builds(cache, source)), [true, false, true, true]);
    }

    #[test]
    fn damage_of_any_kind_is_repaired() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache(folder.path(), "");
        builds(&cache, "b");
        let misplaced = fs::read(&files(folder.path())[0]).unwrap();
        fs::remove_file(&files(folder.path())[0]).unwrap();
        builds(&cache, "a");
        let path = files(folder.path()).remove(0);
        let whole = fs::read(&path).unwrap();
        let flipped = [&whole[..90], b"!", &whole[91..]].concat();
        for damaged in [&[], &whole[..32], &whole[..100], &flipped[..], &misplaced[..]] {
            fs::write(&path, damaged).unwrap();
            assert!(builds(&cache, "a") && !builds(&cache, "a"));
        }
    }

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache(folder.path(), "");
        assert!(builds(&cache, "a") && builds(&cache, "b"));
        for path in files(folder.path()) {
            File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        assert_eq!(["a", "c", "a", "b"].map(|source| builds(&cache, source)), [false, true, false, true]);
        assert_eq!(files(folder.path()).len(), 2);
    }

    #[test]
    fn a_folder_that_cannot_be_made_only_costs_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = cache(&file.path().join("kernels"), "");
        assert!(builds(&cache, "a") && builds(&cache, "a"));
    }
}
