//! Examples to learn from.

#[cfg(not(target_family = "wasm"))]
mod files;

use std::fmt;
use std::sync::Arc;

use tensorweft_graph::{Array, Bytes, Error, Result};
use tensorweft_runtime::{Tensor, tensor};

/// Inputs and their targets, kept on the host. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Dataset {
    inputs: Vec<Column>,
    targets: Array,
    classes: Vec<String>,
    /// Applied to each batch, in turn.
    maps: Vec<BatchMap>,
}

type Batch = (Vec<Tensor>, Tensor);
type MapFunction = dyn Fn(Vec<Tensor>, Tensor) -> Result<Batch> + Send + Sync;

#[derive(Clone)]
struct BatchMap(Arc<MapFunction>);

impl fmt::Debug for BatchMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BatchMap")
    }
}

#[derive(Clone, Debug)]
enum Column {
    Plain(Array),
    /// Bytes that stand for floats from 0 to 1.
    #[cfg(not(target_family = "wasm"))]
    Pixels(Array),
    /// Files, and the height and width that they are brought to.
    #[cfg(not(target_family = "wasm"))]
    Images(Arc<[std::path::PathBuf]>, [u32; 2]),
}

impl Dataset {
    /// The first axis of each tensor numbers the examples.
    ///
    /// # Errors
    /// If there are none, or their numbers differ.
    #[cfg(not(target_family = "wasm"))]
    pub fn new(inputs: &[&Tensor], targets: &Tensor) -> Result<Self> {
        pollster::block_on(Self::new_async(inputs, targets))
    }

    #[doc(hidden)]
    pub async fn new_async(inputs: &[&Tensor], targets: &Tensor) -> Result<Self> {
        let mut arrays = Vec::new();
        for input in inputs {
            arrays.push(tensor::to_array(input).await?);
        }
        Self::of(arrays, tensor::to_array(targets).await?, Column::Plain)
    }

    fn of(inputs: Vec<Array>, targets: Array, column: impl Fn(Array) -> Column) -> Result<Self> {
        let count = targets.shape().first().filter(|&&count| count > 0);
        let count =
            count.ok_or_else(|| Error::invalid(format!("targets of shape {:?} hold no examples", targets.shape())))?;
        if let Some(input) = inputs.iter().find(|input| input.shape().first() != Some(count)) {
            return Err(Error::invalid(format!(
                "there are {count} targets, but the inputs have shape {:?}",
                input.shape()
            ))
            .with_help("give one target for each example, along the first axis"));
        }
        Ok(Self { inputs: inputs.into_iter().map(column).collect(), targets, classes: Vec::new(), maps: Vec::new() })
    }

    /// Passes the inputs and the target of each batch through `map`, such as to pad texts or to decode files. A checkpoint
    /// tells other data only by what it was before that.
    #[must_use]
    pub fn map(
        mut self,
        map: impl Fn(Vec<Tensor>, Tensor) -> Result<(Vec<Tensor>, Tensor)> + Send + Sync + 'static,
    ) -> Self {
        self.maps.push(BatchMap(Arc::new(map)));
        self
    }

    /// The number of examples, which is never 0.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.targets.shape()[0]
    }

    /// The name of each label, for an image folder; else nothing.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The inputs and the target of the examples at `rows`.
    ///
    /// # Errors
    /// If there is no such example, or an image cannot be read.
    pub fn batch(&self, rows: &[usize]) -> Result<(Vec<Tensor>, Tensor)> {
        if let Some(row) = rows.iter().find(|&&row| row >= self.len()) {
            return Err(Error::invalid(format!("there is no example {row}: the data has {}", self.len())));
        }
        let input = |column: &Column| match column {
            Column::Plain(array) => picked(array, rows),
            #[cfg(not(target_family = "wasm"))]
            Column::Pixels(array) => {
                picked(array, rows).and_then(|bytes| files::fractions(bytes.bytes(), bytes.shape()))
            }
            #[cfg(not(target_family = "wasm"))]
            Column::Images(paths, size) => {
                files::images(&rows.iter().map(|&row| &paths[row]).collect::<Vec<_>>(), *size)
            }
        };
        let inputs = self.inputs.iter().map(|column| input(column).map(tensor::from_array));
        let batch = (inputs.collect::<Result<_>>()?, tensor::from_array(picked(&self.targets, rows)?));
        self.maps.iter().try_fold(batch, |(inputs, target), map| map.0(inputs, target))
    }

    /// An input, if it is held as the network takes it.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn array(&self, position: usize) -> Option<&Array> {
        if let Column::Plain(array) = self.inputs.get(position).filter(|_| self.maps.is_empty())? {
            Some(array)
        } else {
            None
        }
    }

    pub(crate) fn targets(&self) -> &Array {
        &self.targets
    }
}

fn picked(array: &Array, rows: &[usize]) -> Result<Array> {
    let len = array.bytes().len() / array.shape()[0];
    let bytes = rows.iter().map(|row| &array.bytes()[row * len..][..len]).collect::<Vec<_>>().concat();
    Array::from_bytes(array.dtype(), [&[rows.len()], &array.shape()[1..]].concat(), Bytes::new(bytes))
}
