//! The tilings that `weft tune` has measured, on disk: one file for each kind of card, driver and set of generators.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};
use tensorweft_compiler::{Tiling, Tuning};
use tensorweft_driver::{cache_folder, note};
use tensorweft_formats::{io_error, write_file};

use super::DeviceInfo;
use crate::{Error, ErrorKind, Result};

const VERSION: u32 = 1;

/// Where the tilings of this device are kept.
pub fn path(info: &DeviceInfo, tf32: bool) -> Result<PathBuf> {
    let (api, mut hasher) = (info.id.split(':').next().unwrap_or_default(), DefaultHasher::new());
    let tf32 = tf32 && info.compute_capability >= Some((8, 0));
    (&info.name, &info.architecture, &info.driver, tf32, tensorweft_kernels::GENERATOR_HASH).hash(&mut hasher);
    // A tiling that was measured on matrix instructions says nothing of the plain kernels.
    info.features.hash(&mut hasher);
    let folder = cache_folder("tuned").ok_or_else(|| {
        Error::new(ErrorKind::Io, "this user has no cache folder").with_help("set WEFT_CACHE_DIR to a folder")
    })?;
    Ok(folder.join(format!("{api}-{:016x}.json", hasher.finish())))
}

/// A file that cannot be read costs only speed, so it gives a note and no error.
pub(super) fn load(path: &Path, tuning: &Tuning) {
    read(path).into_iter().for_each(|(matmul, tiling)| tuning.choose(&matmul, Some(tiling)));
}

fn read(path: &Path) -> BTreeMap<String, Tiling> {
    let tilings = match fs::read(path) {
        Ok(bytes) => parse(&bytes),
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(BTreeMap::new())
        }
        Err(cause) => Err(cause.to_string()),
    };
    tilings.unwrap_or_else(|cause| {
        note(format_args!("the tilings in {} are not used ({cause}); run `weft tune` again", path.display()));
        BTreeMap::new()
    })
}

fn parse(bytes: &[u8]) -> Result<BTreeMap<String, Tiling>, String> {
    let file: Value = serde_json::from_slice(bytes).map_err(|cause| cause.to_string())?;
    let tilings = file["tilings"].as_object().filter(|_| file["version"] == VERSION);
    let entry = |(matmul, tiling): (&String, &Value)| Ok((matmul.clone(), tiling.as_str().unwrap_or("").parse()?));
    tilings.ok_or_else(|| format!("it is not a file of version {VERSION}"))?.iter().map(entry).collect()
}

/// Adds one matmul's tiling to the file, or with `None` takes it out.
pub fn save(path: &Path, info: &DeviceInfo, matmul: &str, tiling: Option<Tiling>) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|cause| {
        io_error("make the folder of", path, &cause).with_help("set WEFT_CACHE_DIR to a folder that can be written")
    })?;
    // Jobs that tune at once would drop each other's entries. Where the file system has no locks, that is the worst.
    let _lock = fs::File::create(path.with_extension("lock")).and_then(|file| file.lock().map(|()| file));
    let mut tilings: BTreeMap<_, _> = read(path).into_iter().map(|(key, tiling)| (key, tiling.to_string())).collect();
    match tiling {
        Some(tiling) => tilings.insert(matmul.into(), tiling.to_string()),
        None => tilings.remove(matmul),
    };
    let file = json!({"version": VERSION, "device": info.name, "driver": info.driver, "tilings": tilings});
    write_file(path, |out| Ok(serde_json::to_writer_pretty(out, &file)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_that_tune_at_once_keep_each_other_s_entries() {
        let (folder, info) = (tempfile::tempdir().unwrap(), DeviceInfo::new("cuda:0".into(), "card".into()));
        let (path, tiling) = (folder.path().join("new/tilings.json"), "64x64/1".parse().unwrap());
        let job = |job| (0..5).for_each(|entry| save(&path, &info, &format!("{job} {entry}"), Some(tiling)).unwrap());
        std::thread::scope(|scope| (0..4).for_each(|number| _ = scope.spawn(move || job(number))));
        assert_eq!(read(&path).len(), 20);
    }
}
