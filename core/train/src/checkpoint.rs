//! Checkpoints: safetensors files that hold all that decides the next step. `docs/training.md` has the format.

use std::collections::HashMap;

use tensorweft_compiler::{Data, note};
use tensorweft_formats::tensors::safetensors;
use tensorweft_graph::{Array, Bytes, Error, ErrorKind, Result};

use crate::Trainer;
use crate::epochs::EpochCount;
use crate::network::{differences, refuse};
use crate::trainer::Progress;

const VERSION_KEY: &str = "tensorweft_checkpoint";
const VERSION: &str = "2";
const COUNTS: &str = "progress/counts";
const METRICS: &str = "progress/figures";
const CHECKSUMS: &str = "progress/checksums";

/// Of the training data, of the weights that imported models came with, and of the model's files. 0 is not known.
pub(crate) type Checksums = [u64; 3];

impl Trainer {
    /// Writes the weights, the optimiser's state, the seed and the place in the data. The file is replaced atomically.
    ///
    /// # Errors
    /// If a weight is not finite, or the file cannot be written. An earlier file then stays as it is.
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        let bytes = pollster::block_on(self.to_checkpoint())?;
        tensorweft_formats::write_file(path.as_ref(), |file| std::io::Write::write_all(file, &bytes))
    }

    /// Goes back to where [`Trainer::save`] was called. On the same device, the steps that follow give the same bits.
    /// The next `fit` counts the checkpoint's epochs among its own, and may be of other data.
    ///
    /// # Errors
    /// If the file is not a checkpoint, or is of another network or optimiser. The error lists the differences, and
    /// nothing is changed.
    #[cfg(not(target_family = "wasm"))]
    pub fn restore(&mut self, path: impl AsRef<std::path::Path>) -> Result<()> {
        self.restore_from(&tensorweft_formats::copy_of_file(path.as_ref())?)
            .map_err(|error| error.at(path.as_ref().display()))
    }

    fn progress_arrays(&self) -> Result<[(String, Array); 3]> {
        let Progress { steps, updates, calm, scale, epochs, seen, examples, sums } = self.progress;
        let counts = Array::from_vec(vec![self.network.seed, steps, updates, calm, epochs, seen, examples], &[7])?;
        let metrics = Array::from_vec(vec![scale, sums[0], sums[1]], &[3])?;
        let checksums = Array::from_vec(self.checksums.to_vec(), &[3])?;
        Ok([(COUNTS.into(), counts), (METRICS.into(), metrics), (CHECKSUMS.into(), checksums)])
    }

    #[doc(hidden)]
    pub async fn to_checkpoint(&self) -> Result<Vec<u8>> {
        let mut arrays = self.progress_arrays()?.to_vec();
        for (name, data) in self.state() {
            let array = data.read().await?;
            if !array.raw::<f32>().iter().all(|value| value.is_finite()) {
                return Err(Error::new(
                    ErrorKind::Diverged,
                    format!("step {}: {name:?} is no longer finite, so no checkpoint is written", self.progress.steps),
                )
                .with_help("lower the learning rate, or clip the gradients"));
            }
            arrays.push((name.clone(), array));
        }
        safetensors::encode(&arrays, Some((VERSION_KEY, VERSION)))
    }

    #[doc(hidden)]
    pub fn restore_from(&mut self, file: &Bytes) -> Result<()> {
        self.load_checkpoint(file, &|_, _| Ok(()))?;
        self.epoch_count = EpochCount::default();
        #[cfg(not(target_family = "wasm"))]
        self.resumable_checkpoint.take();
        Ok(())
    }

    /// The tensors of a checkpoint of any version, as the present one has them.
    fn decode(&self, file: &Bytes) -> Result<HashMap<String, Array>> {
        let stored = safetensors::decode(file)
            .map_err(|error| error.with_help("give a whole checkpoint, or remove this one to start afresh"))?;
        let mut stored: HashMap<String, Array> =
            stored.into_iter().map(|(name, array)| (name.unwrap_or_default(), array)).collect();
        match safetensors::note(file, VERSION_KEY).as_deref() {
            Some(VERSION) => {}
            // It has no checksums.
            Some("1") => _ = stored.insert(CHECKSUMS.into(), Array::from_vec(vec![0u64; 3], &[3])?),
            Some(other) => {
                return Err(Error::unsupported(format!("it is a checkpoint of version {other:?}"))
                    .with_help("use the newer Tensorweft that wrote it"));
            }
            None => return Err(damaged("it holds tensors, but is not a checkpoint").with_help("load them as weights")),
        }
        self.copy_shared_weights(&mut stored);
        Ok(stored)
    }

    /// An older checkpoint has one set of weights for layers that were called on one scope. Each starts from a copy.
    fn copy_shared_weights(&self, stored: &mut HashMap<String, Array>) {
        for variable in &self.network.variables {
            let Some(shared) = &variable.renamed_from else { continue };
            let slots = self.optimizer.slots().iter().map(|slot| format!("optimizer/{slot}/"));
            for prefix in slots.chain([String::new()]) {
                if let Some(array) = stored.get(&format!("{prefix}{shared}")).cloned() {
                    stored.entry(format!("{prefix}{}", variable.name)).or_insert(array);
                }
            }
        }
    }

    /// Takes on a checkpoint, if `admit` takes its checksums and number of examples. On an error nothing is changed.
    pub(crate) fn load_checkpoint(&mut self, file: &Bytes, admit: &dyn Fn(Checksums, u64) -> Result<()>) -> Result<()> {
        let Err(error) = self.load_fitting_checkpoint(file, admit) else { return Ok(()) };
        let Some(mut guessed) = self.in_guessed_form(file) else { return Err(error) };
        guessed.load_fitting_checkpoint(file, admit).map_err(|_| error)?;
        note(format_args!(
            "the checkpoint has weights that its model's file does not, so the network keeps the form that it was saved in"
        ));
        self.take_over(guessed);
        Ok(())
    }

    fn in_guessed_form(&self, file: &Bytes) -> Option<Self> {
        let stored = self.decode(file).ok()?;
        let slot = self.optimizer.slots().first();
        let learned = |name: &str| {
            stored.contains_key(name).then_some(stored.contains_key(&format!("optimizer/{}/{name}", slot?)))
        };
        Self::new(self.network.with_guessed_parameters(learned)?, self.loss.clone(), self.optimizer).ok()
    }

    fn load_fitting_checkpoint(&mut self, file: &Bytes, admit: &dyn Fn(Checksums, u64) -> Result<()>) -> Result<()> {
        let mut stored = self.decode(file)?;
        let slots: Vec<String> = self.optimizer.slots().iter().map(|slot| format!("optimizer/{slot}/")).collect();
        self.network.rename_former(&mut stored, &[&slots[..], &[String::new()]].concat());
        self.network.complete_checkpoint(&mut stored, &slots)?;
        let progress = self.progress_arrays()?.map(|(name, array)| (name, Data::Host(array)));
        let wanted: Vec<(&String, &Data)> =
            self.state().chain(progress.iter().map(|(name, data)| (name, data))).collect();
        let mut surplus: Vec<String> = stored
            .keys()
            .filter(|&name| wanted.iter().all(|(key, _)| *key != name))
            .map(|name| format!("{name:?} is only in the checkpoint"))
            .collect();
        surplus.sort();
        refuse(
            "the checkpoint does not fit the network and its optimiser",
            [differences(wanted.into_iter(), &stored), surplus].concat(),
        )?;
        let (&[seed, steps, updates, calm, epochs, seen, examples], &[scale, loss, right]) =
            (&stored[COUNTS].to_vec::<u64>()?[..], &stored[METRICS].to_vec::<f64>()?[..])
        else {
            unreachable!("their shapes were compared")
        };
        if (examples > 0 && seen >= examples)
            || seen > i64::MAX as u64
            || !(1.0..f64::INFINITY).contains(&scale)
            || [steps, updates, calm, epochs].iter().any(|&count| count > i64::MAX as u64)
        {
            return Err(damaged("its record of progress is damaged").with_help("load its weights, and start afresh"));
        }
        let checksums = stored[CHECKSUMS].to_vec::<u64>()?.try_into().unwrap_or_default();
        admit(checksums, examples)?;
        let mut data = self
            .state()
            .map(|(name, _)| self.network.device.upload(&stored[name]))
            .collect::<Result<Vec<_>>>()?
            .into_iter();
        self.network.variables.iter_mut().zip(&mut data).for_each(|(variable, data)| variable.data = data);
        self.slots.iter_mut().zip(data).for_each(|((_, slot), data)| *slot = data);
        (self.network.seed, self.progress) =
            (seed, Progress { steps, updates, calm, scale, epochs, seen, examples, sums: [loss, right] });
        self.checksums = checksums;
        Ok(())
    }
}

fn damaged(why: &str) -> Error {
    Error::new(ErrorKind::InvalidFile, why)
}
