//! The metrics of a network outside training.

use std::ops::Range;

use tensorweft_compiler::steps::pause;
use tensorweft_graph::{Error, Result};
use tensorweft_runtime::{Tensor, tensor};

use crate::loss::Mean;
use crate::step::shapes_of;
use crate::{Batch, Dataset, Metrics, Trainer};

/// The sum of the losses and of their weights, and then of right answers and of those that count.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sums(pub [f64; 4]);

impl Trainer {
    /// The metrics of all of `data`, taken `batch` examples at a time, as the network is outside training.
    ///
    /// # Errors
    /// If the data does not fit, or cannot be read.
    #[cfg(not(target_family = "wasm"))]
    pub fn evaluate(&self, data: &Dataset, batch: usize) -> Result<Metrics> {
        pollster::block_on(self.evaluate_async(data, batch))
    }

    /// [`Trainer::evaluate`] for batches that are made as they are needed.
    ///
    /// # Errors
    /// The first that `batches` gives; or if one does not fit, or there is none.
    #[cfg(not(target_family = "wasm"))]
    pub fn evaluate_batches(&self, batches: impl IntoIterator<Item = Result<Batch>>) -> Result<Metrics> {
        let mut sums = None;
        for batch in batches {
            pollster::block_on(self.add_batch(sums.get_or_insert_default(), &batch?, true))?;
        }
        let none = || Error::invalid("there is no batch to evaluate").with_help(crate::streamed::GIVE_NEW_ITERATOR);
        sums.map(|sums| self.means(sums)).ok_or_else(none)
    }

    #[doc(hidden)]
    pub async fn evaluate_async(&self, data: &Dataset, batch: usize) -> Result<Metrics> {
        self.check(data, batch)?;
        Ok(self.means(self.sums_over(data, 0..data.len(), batch, || false).await?))
    }

    /// Of data that has been checked. They are cut short by `stop`.
    pub(crate) async fn sums_over(
        &self,
        data: &Dataset,
        rows: Range<usize>,
        batch: usize,
        stop: impl Fn() -> bool,
    ) -> Result<Sums> {
        let mut sums = Sums::default();
        for rows in rows.collect::<Vec<_>>().chunks(batch) {
            if stop() {
                break;
            }
            pause().await;
            self.add_batch(&mut sums, &data.batch_all(rows)?, false).await?;
        }
        Ok(sums)
    }

    async fn add_batch(&self, sums: &mut Sums, batch: &Batch, checks_targets: bool) -> Result<()> {
        let examples = batch.examples()? as f64;
        let outcome = self.network.outcome(&Vec::from_iter(&batch.inputs))?;
        if checks_targets {
            self.loss.check(&shapes_of(&outcome.outputs)?, &batch.target_arrays().await?)?;
        }
        let mut means = vec![outcome.loss(&self.loss, &batch.targets)?];
        means.extend(self.loss.accuracy(&outcome.outputs, &batch.targets)?);
        let all: Vec<&Tensor> = means.iter().flat_map(|mean| [&mean.value].into_iter().chain(&mean.weight)).collect();
        tensor::compute_together(&all).await?;
        for (sums, Mean { value, weight }) in sums.0.chunks_mut(2).zip(&means) {
            let weight = match weight {
                Some(weight) => number(weight).await? * examples,
                None => examples,
            };
            sums[0] += number(value).await? * weight;
            sums[1] += weight;
        }
        Ok(())
    }

    pub(crate) fn means(&self, Sums([loss, weight, right, answers]): Sums) -> Metrics {
        let mean = |sum: f64, weight: f64| if weight == 0.0 { sum } else { sum / weight };
        Metrics { loss: mean(loss, weight), accuracy: self.loss.has_accuracy().then(|| mean(right, answers)) }
    }

    /// Refuses data that does not fit the network or the loss, without running either.
    #[doc(hidden)]
    pub fn check(&self, data: &Dataset, batch: usize) -> Result<()> {
        if batch == 0 {
            return Err(Error::invalid("a batch of 0 holds nothing").with_help("give a size of 1 or more"));
        }
        let first = data.first(batch)?;
        let outputs = self.network.predict_all(&Vec::from_iter(&first.inputs));
        self.loss.mean(&outputs, &first.targets)?.value.shape()?;
        self.loss.check(&shapes_of(&outputs)?, data.targets())
    }
}

async fn number(scalar: &Tensor) -> Result<f64> {
    Ok(tensor::to_array(scalar).await?.get(0).as_f64())
}
