//! What a model declares of its inputs and outputs.

use std::fmt;

use tensorweft_graph::{Dim, List};
use tensorweft_runtime::demand::{is_batch, usual_size};

use crate::{DType, Size};

/// An input or output as a model declares it. It displays as `pixel_values: f32[batch, 3, 224, 224]`.
#[derive(Clone, Debug)]
pub struct Port(pub(crate) tensorweft_graph::Port);

impl Port {
    /// The name by which a run takes or gives it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Whether it is any number of such tensors, which a run takes or gives as `name[0]`, `name[1]` and so on.
    pub fn is_sequence(&self) -> bool {
        self.0.sequence
    }

    /// Whether a run may do without it.
    pub fn is_optional(&self) -> bool {
        self.0.optional
    }

    /// For a tensor of strings: all that the model knows. A run takes or gives an `i64` tensor of positions among them,
    /// in which any other number stands for a string that the model does not know.
    pub fn vocabulary(&self) -> Option<&[String]> {
        self.0.vocabulary.as_deref()
    }

    /// The size of each axis, `None` where it may vary; or `None` if even the number of axes is open.
    pub fn shape(&self) -> Option<Vec<Option<usize>>> {
        Some(self.0.shape.as_ref()?.iter().map(Dim::as_usize).collect())
    }

    /// [`Port::shape`] with a symbol for each size that may vary. Axes that share one have the same size in a run.
    pub fn sizes(&self) -> Option<Vec<Size>> {
        Some(self.0.shape.as_ref()?.iter().cloned().map(Size::of).collect())
    }

    /// The shape that `auto` assumes of an input. An open batch is 1, the side of an image 224, a KV cache empty, and any
    /// other length 128.
    pub fn usual_shape(&self) -> Option<Vec<usize>> {
        let size = |(axis, dim): (usize, &Dim)| dim.as_usize().unwrap_or_else(|| usual_size(&self.0, axis));
        Some(self.0.shape.as_ref()?.iter().enumerate().map(size).collect())
    }

    /// Whether the axis is taken for the batch: it is the first, or is named so.
    pub fn is_batch_axis(&self, axis: usize) -> bool {
        self.0.shape.as_ref().and_then(|shape| shape.get(axis)).is_some_and(|dim| is_batch(dim, axis))
    }

    /// Its type in words, with the names of open sizes, such as `f32[batch, 3, 224, 224]`.
    pub fn type_name(&self) -> String {
        let shape = self.0.shape.as_ref().map_or("[...]".into(), |shape| List(shape).to_string());
        format!("{}{shape}", self.element_type())
    }

    fn element_type(&self) -> String {
        format!("{}{}", if self.0.vocabulary.is_some() { "strings as " } else { self.0.kind() }, self.0.dtype)
    }

    /// The name by which a run takes or gives an element of a sequence.
    pub fn element_name(&self, position: usize) -> String {
        self.0.element_name(position)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.name, self.element_type())?;
        self.0.shape.iter().try_for_each(|shape| List(shape).fmt(f))
    }
}
