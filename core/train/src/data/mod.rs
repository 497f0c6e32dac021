//! Examples to learn from.

#[cfg(not(target_family = "wasm"))]
mod files;

use std::fmt;
use std::sync::Arc;

use tensorweft_compiler::steps::at_once;
use tensorweft_graph::{Array, Bytes, DType, Error, Result};
use tensorweft_runtime::{Tensor, tensor};

/// Inputs and their targets, kept on the host. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Dataset {
    inputs: Vec<Column>,
    /// There is one at least.
    targets: Vec<Array>,
    classes: Vec<String>,
    /// Applied to each batch, in turn.
    maps: Vec<BatchMap>,
}

/// The examples of one step. The first axis of each tensor numbers them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// One for each input of the network.
    pub inputs: Vec<Tensor>,
    /// One for each of its outputs.
    pub targets: Vec<Tensor>,
}

impl Batch {
    /// The tensors are not copied.
    pub fn new(inputs: &[&Tensor], targets: &[&Tensor]) -> Self {
        let owned = |tensors: &[&Tensor]| tensors.iter().map(|&tensor| tensor.clone()).collect();
        Self { inputs: owned(inputs), targets: owned(targets) }
    }

    /// How many it holds, which is not 0.
    #[doc(hidden)]
    pub fn examples(&self) -> Result<usize> {
        count_of(self.targets.first().map(Tensor::shape).transpose()?)
    }

    pub(crate) async fn target_arrays(&self) -> Result<Vec<Array>> {
        arrays(&Vec::from_iter(&self.targets)).await
    }
}

type MapFunction = dyn Fn(Vec<Tensor>, Tensor) -> Result<(Vec<Tensor>, Tensor)> + Send + Sync;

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
    /// It is given this dtype a batch at a time.
    Cast(Array, DType),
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
        Self::with_targets(inputs, &[targets])
    }

    /// [`Dataset::new`] with targets for each of a network's outputs.
    ///
    /// # Errors
    /// If there are no examples, or their numbers differ.
    #[cfg(not(target_family = "wasm"))]
    pub fn with_targets(inputs: &[&Tensor], targets: &[&Tensor]) -> Result<Self> {
        pollster::block_on(Self::new_async(inputs, targets))
    }

    #[doc(hidden)]
    pub async fn new_async(inputs: &[&Tensor], targets: &[&Tensor]) -> Result<Self> {
        Self::of(arrays(inputs).await?, arrays(targets).await?, Column::Plain)
    }

    fn of(inputs: Vec<Array>, targets: Vec<Array>, column: impl Fn(Array) -> Column) -> Result<Self> {
        let count = count_of(targets.first().map(Array::shape))?;
        for (what, arrays) in [("the inputs", &inputs), ("other targets", &targets)] {
            if let Some(array) = arrays.iter().find(|array| array.shape().first() != Some(&count)) {
                return Err(Error::invalid(format!(
                    "there are {count} targets, but {what} have shape {:?}",
                    array.shape()
                ))
                .with_help("give one target for each example, along the first axis"));
            }
        }
        Ok(Self { inputs: inputs.into_iter().map(column).collect(), targets, classes: Vec::new(), maps: Vec::new() })
    }

    /// Converts the input at `position` to `dtype` as each batch is read, so that all of it stays in its narrow form.
    ///
    /// # Errors
    /// If there is no such input, or it did not come from a tensor.
    pub fn cast_input(mut self, position: usize, dtype: DType) -> Result<Self> {
        let Some(Column::Plain(array) | Column::Cast(array, _)) = self.inputs.get(position) else {
            return Err(Error::invalid(format!("the data has no input {position} that came from a tensor"))
                .with_help("count the inputs from 0; convert images in a layer"));
        };
        let array = array.clone();
        self.inputs[position] = if array.dtype() == dtype { Column::Plain(array) } else { Column::Cast(array, dtype) };
        Ok(self)
    }

    /// Passes the inputs and the first target of each batch through `map`, such as to pad texts or to decode files. A
    /// checkpoint tells other data only by what it was before that.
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
        self.targets[0].shape()[0]
    }

    /// The name of each label, for an image folder; else nothing.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The inputs and the first target of the examples at `rows`.
    ///
    /// # Errors
    /// If there is no such example, or an image cannot be read.
    pub fn batch(&self, rows: &[usize]) -> Result<(Vec<Tensor>, Tensor)> {
        self.batch_all(rows).map(|mut batch| (batch.inputs, batch.targets.swap_remove(0)))
    }

    /// [`Dataset::batch`], with all the targets.
    ///
    /// # Errors
    /// If there is no such example, or an image cannot be read.
    pub fn batch_all(&self, rows: &[usize]) -> Result<Batch> {
        if let Some(row) = rows.iter().find(|&&row| row >= self.len()) {
            return Err(Error::invalid(format!("there is no example {row}: the data has {}", self.len())));
        }
        let input = |column: &Column| match column {
            Column::Plain(array) => picked(array, rows),
            Column::Cast(array, dtype) => converted(picked(array, rows)?, *dtype),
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
        let mut inputs = inputs.collect::<Result<_>>()?;
        let targets = self.targets.iter().map(|array| picked(array, rows).map(tensor::from_array));
        let mut targets = targets.collect::<Result<Vec<_>>>()?;
        for map in &self.maps {
            (inputs, targets[0]) = map.0(inputs, targets[0].clone())?;
        }
        Ok(Batch { inputs, targets })
    }

    /// The first `count` examples, or all if there are fewer.
    pub(crate) fn first(&self, count: usize) -> Result<Batch> {
        self.batch_all(&Vec::from_iter(0..count.min(self.len())))
    }

    /// An input, if it is held with the values that the network takes.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn array(&self, position: usize) -> Option<&Array> {
        if let Column::Plain(array) | Column::Cast(array, _) =
            self.inputs.get(position).filter(|_| self.maps.is_empty())?
        {
            Some(array)
        } else {
            None
        }
    }

    pub(crate) fn targets(&self) -> &[Array] {
        &self.targets
    }
}

/// The examples in the first targets, which have this shape.
fn count_of(targets: Option<&[usize]>) -> Result<usize> {
    match targets {
        Some(&[count @ (1..), ..]) => Ok(count),
        Some(shape) => Err(Error::invalid(format!("targets of shape {shape:?} hold no examples"))
            .with_help("give one target for each example, along the first axis")),
        None => Err(Error::invalid("there are no targets").with_help("give one tensor for each output")),
    }
}

async fn arrays(tensors: &[&Tensor]) -> Result<Vec<Array>> {
    let mut arrays = Vec::new();
    for tensor in tensors {
        arrays.push(tensor::to_array(tensor).await?);
    }
    Ok(arrays)
}

fn converted(array: Array, dtype: DType) -> Result<Array> {
    at_once(tensor::to_array(&tensor::from_array(array).cast(dtype)))
}

fn picked(array: &Array, rows: &[usize]) -> Result<Array> {
    let len = array.bytes().len() / array.shape()[0];
    let bytes = rows.iter().map(|row| &array.bytes()[row * len..][..len]).collect::<Vec<_>>().concat();
    // An array that lies in a mapped file then takes no memory between batches.
    array.bytes().release();
    Array::from_bytes(array.dtype(), [&[rows.len()], &array.shape()[1..]].concat(), Bytes::new(bytes))
}
