//! Checkpoints: safetensors files that hold all that decides the next step. `docs/training.md` has the format.

use std::collections::HashMap;

use tensorweft_compiler::Data;
use tensorweft_formats::tensors::safetensors;
use tensorweft_graph::{Array, Bytes, Error, ErrorKind, Result};

use crate::Trainer;
use crate::network::{differences, refuse};
use crate::trainer::Progress;

const VERSION_KEY: &str = "tensorweft_checkpoint";
const VERSION: &str = "1";
const COUNTS: &str = "progress/counts";
const FIGURES: &str = "progress/figures";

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
    ///
    /// # Errors
    /// If the file is no checkpoint, or is of another network or optimiser. The error lists the differences, and nothing
    /// is changed.
    #[cfg(not(target_family = "wasm"))]
    pub fn restore(&mut self, path: impl AsRef<std::path::Path>) -> Result<()> {
        self.restore_from(&tensorweft_formats::copy_of_file(path.as_ref())?)
            .map_err(|error| error.at(path.as_ref().display()))
    }

    fn progress_arrays(&self) -> Result<[(String, Array); 2]> {
        let Progress { steps, updates, calm, scale, epochs, seen, examples, sums } = self.progress;
        let counts = Array::from_vec(vec![self.network.seed, steps, updates, calm, epochs, seen, examples], &[7])?;
        Ok([(COUNTS.into(), counts), (FIGURES.into(), Array::from_vec(vec![scale, sums[0], sums[1]], &[3])?)])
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
        let damaged = |why: &str| Error::new(ErrorKind::InvalidFile, why);
        let stored = safetensors::decode(file)
            .map_err(|error| error.with_help("give a whole checkpoint, or remove this one to start afresh"))?;
        match safetensors::note(file, VERSION_KEY).as_deref() {
            Some(VERSION) => {}
            Some(other) => {
                return Err(Error::unsupported(format!("it is a checkpoint of version {other:?}"))
                    .with_help("use the newer Tensorweft that wrote it"));
            }
            None => return Err(damaged("it holds tensors, but is no checkpoint").with_help("load them as weights")),
        }
        let stored: HashMap<String, Array> =
            stored.into_iter().map(|(name, array)| (name.unwrap_or_default(), array)).collect();
        let progress = self.progress_arrays()?.map(|(name, array)| (name, Data::Host(array)));
        let wanted: Vec<(&String, &Data)> =
            self.state().chain(progress.iter().map(|(name, data)| (name, data))).collect();
        let mut surplus: Vec<String> = stored
            .keys()
            .filter(|&name| wanted.iter().all(|(own, _)| *own != name))
            .map(|name| format!("{name:?} is only in the checkpoint"))
            .collect();
        surplus.sort();
        refuse(
            "the checkpoint does not fit the network and its optimiser",
            [differences(wanted.into_iter(), &stored), surplus].concat(),
        )?;
        let (&[seed, steps, updates, calm, epochs, seen, examples], &[scale, loss, right]) =
            (&stored[COUNTS].to_vec::<u64>()?[..], &stored[FIGURES].to_vec::<f64>()?[..])
        else {
            unreachable!("their shapes were compared")
        };
        if (seen > 0 && seen >= examples)
            || !(1.0..f64::INFINITY).contains(&scale)
            || [steps, updates, calm, epochs].iter().any(|&count| count > i64::MAX as u64)
        {
            return Err(damaged("its record of progress is damaged").with_help("load its weights, and start afresh"));
        }
        let mut data = self
            .state()
            .map(|(name, _)| self.network.device.upload(&stored[name]))
            .collect::<Result<Vec<_>>>()?
            .into_iter();
        self.network.variables.iter_mut().zip(&mut data).for_each(|(variable, data)| variable.data = data);
        self.slots.iter_mut().zip(data).for_each(|((_, slot), data)| *slot = data);
        (self.network.seed, self.progress) =
            (seed, Progress { steps, updates, calm, scale, epochs, seen, examples, sums: [loss, right] });
        Ok(())
    }
}
