//! What a run is of: checksums of its data and its model, which its checkpoint keeps.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tensorweft_formats::io_error;
use tensorweft_graph::{Array, Error, Result};

use crate::checkpoint::Checksums;
use crate::checksum::Checksum;
use crate::{Dataset, Network};

/// What a difference in each checksum means.
const DIFFERENCES: [&str; 3] = ["other training data", "a model with other first weights", "another model file"];

pub(crate) struct Provenance {
    pub checksums: Checksums,
    examples: u64,
}

impl Provenance {
    /// Without `data`, as for an iterator, that is not known.
    pub fn of(data: Option<&Dataset>, network: &Network, model_files: &[PathBuf]) -> Result<Self> {
        // Only those count that checkpoints have always had, so that an older one is still of the same model.
        let parameters = network.variables.iter().filter_map(|variable| Some(&variable.origin.as_ref()?.parameter));
        let counted = parameters.filter(|each| each.former_name.is_some() && !network.guesses_parameters);
        let weights = counted.map(|each| of_array(&each.value)).collect();
        // A pipe cannot be read a second time.
        let files =
            model_files.iter().filter(|path| path.is_file()).map(|path| of_file(path)).collect::<Result<_>>()?;
        let checksums = [data.map_or(Ok(0), Dataset::checksum)?, of_set(weights), of_set(files)];
        Ok(Self { checksums, examples: data.map_or(0, Dataset::len) as u64 })
    }

    /// Refuses a checkpoint of another run, as far as both are known.
    pub fn admit(&self, checksums: Checksums, examples: u64) -> Result<()> {
        let differs = |current: u64, stored: u64| current != 0 && stored != 0 && current != stored;
        let refuse = |difference: &str| {
            Err(Error::invalid(format!("it is a checkpoint of {difference}"))
                .with_help("give this run a checkpoint of its own, or delete that one to start afresh"))
        };
        if differs(self.examples, examples) {
            return refuse(&format!("other training data, with {examples} examples"));
        }
        match (0..checksums.len()).find(|&at| differs(self.checksums[at], checksums[at])) {
            Some(at) => refuse(DIFFERENCES[at]),
            None => Ok(()),
        }
    }
}

fn of_array(array: &Array) -> u64 {
    let mut checksum = Checksum::default();
    checksum.add_array(array);
    checksum.value()
}

fn of_file(path: &Path) -> Result<u64> {
    let mut checksum = Checksum::default();
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut checksum))
        .map_err(|cause| io_error("read", path, &cause))?;
    Ok(checksum.value())
}

/// The same in whatever order, and however often, an importer reads the parts. 0 if there are none.
fn of_set(mut parts: Vec<u64>) -> u64 {
    if parts.is_empty() {
        return 0;
    }
    parts.sort_unstable();
    parts.dedup();
    let mut checksum = Checksum::default();
    parts.iter().for_each(|part| checksum.add(&part.to_le_bytes()));
    checksum.value()
}
