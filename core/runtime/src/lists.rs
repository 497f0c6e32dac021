//! What a host program's slot can hold, and the ops on lists and on values that may be absent.

use std::sync::Arc;

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, DType, Error, ListOp, Result};

use crate::DeviceHandle;
use crate::rearrange::{join, split};

/// Each element is an allocation of its own.
pub(crate) const MOST_ELEMENTS: usize = 1 << 20;

#[derive(Clone, Default)]
pub(crate) enum Held {
    #[default]
    Absent,
    Tensor(Data),
    List(Arc<Vec<Data>>),
}

impl Held {
    fn unexpected(&self, wanted: &str) -> Error {
        let found = match self {
            Self::Absent => "absent",
            Self::Tensor(_) => "a tensor",
            Self::List(_) => "a sequence",
        };
        Error::invalid(format!("an input is {found}, where {wanted} is expected"))
    }

    pub(crate) fn tensor(&self) -> Result<&Data> {
        if let Self::Tensor(data) = self { Ok(data) } else { Err(self.unexpected("a tensor")) }
    }

    fn list(self) -> Result<Arc<Vec<Data>>> {
        if let Self::List(list) = self { Ok(list) } else { Err(self.unexpected("a sequence")) }
    }

    pub(crate) fn scalar(dtype: DType, value: i64) -> Self {
        Self::Tensor(Data::Host(Array::scalar(dtype, value)))
    }

    /// The one integer or bool that it holds, or `None` if it is absent.
    pub(crate) async fn number(&self) -> Result<Option<i64>> {
        if let Self::Absent = self {
            return Ok(None);
        }
        match self.tensor()?.read().await? {
            array if array.len() == 1 && !array.dtype().is_float() => Ok(Some(array.get(0).as_int() as i64)),
            array => Err(Error::invalid(format!("an input is {}, where one integer or bool is expected", array.ty()))),
        }
    }
}

/// A place among `count` that may count from `end`.
fn place(what: &str, given: i64, end: usize, count: usize) -> Result<usize> {
    let place = usize::try_from(if given < 0 { given + end as i64 } else { given }).ok().filter(|&place| place < count);
    place.ok_or_else(|| Error::invalid(format!("there is no {what} {given} among {end}")))
}

pub(crate) async fn apply(op: ListOp, inputs: Vec<Held>, device: &DeviceHandle) -> Result<Held> {
    if op == ListOp::Collect {
        return Ok(Held::List(Arc::new(inputs.iter().map(|input| input.tensor().cloned()).collect::<Result<_>>()?)));
    }
    let mut inputs = inputs.into_iter();
    let [first, second, third] = [(); 3].map(|()| inputs.next().unwrap_or_default());
    Ok(match op {
        ListOp::Insert => {
            let (mut list, element) = (first.list()?, second.tensor()?.clone());
            if list.len() == MOST_ELEMENTS {
                return Err(too_many());
            }
            let position =
                place("position", third.number().await?.unwrap_or(list.len() as i64), list.len(), list.len() + 1)?;
            Arc::make_mut(&mut list).insert(position, element);
            Held::List(list)
        }
        ListOp::Erase | ListOp::At => {
            let mut list = first.list()?;
            let position = place("position", second.number().await?.unwrap_or(-1), list.len(), list.len())?;
            if op == ListOp::At {
                return Ok(Held::Tensor(list[position].clone()));
            }
            Arc::make_mut(&mut list).remove(position);
            Held::List(list)
        }
        ListOp::Length => Held::scalar(DType::I64, first.list()?.len() as i64),
        ListOp::Concat { axis, new_axis } => {
            let list = first.list()?;
            let rank = list.first().ok_or_else(|| Error::invalid("the sequence is empty"))?.shape().len()
                + usize::from(new_axis);
            Held::Tensor(join(&list, place("axis", axis, rank, rank)?, new_axis, device).await?)
        }
        ListOp::Split { axis, keep_axis } => {
            let whole = first.tensor()?;
            let axis = place("axis", axis, whole.shape().len(), whole.shape().len())?;
            let sizes = part_sizes(whole.shape()[axis], &second).await?;
            Held::List(split(whole, axis, &sizes, keep_axis || !matches!(second, Held::Absent), device).await?.into())
        }
        ListOp::IsPresent => Held::scalar(DType::Bool, (!matches!(first, Held::Absent)).into()),
        ListOp::Unwrap if matches!(first, Held::Absent) => return Err(first.unexpected("a value")),
        ListOp::Wrap | ListOp::Unwrap | ListOp::Collect => first,
    })
}

async fn part_sizes(len: usize, given: &Held) -> Result<Vec<usize>> {
    let given = if let Held::Absent = given { Array::scalar(DType::I64, 1) } else { given.tensor()?.read().await? };
    let sizes: Option<Vec<usize>> = given.scalars().map(|size| size.as_int().try_into().ok()).collect();
    match (given.shape(), sizes.as_deref()) {
        ([], Some(&[each @ (1..)])) if len / each > MOST_ELEMENTS => Err(too_many()),
        ([], Some(&[each @ (1..)])) => Ok((0..len).step_by(each).map(|start| each.min(len - start)).collect()),
        ([_], Some(sizes)) if sizes.iter().fold(0usize, |sum, &size| sum.saturating_add(size)) == len => {
            Ok(sizes.to_vec())
        }
        _ => Err(Error::invalid(format!("the sizes {given:?} do not split an axis of {len}"))),
    }
}

pub(crate) fn too_many() -> Error {
    Error::invalid(format!("a sequence is past the limit of {MOST_ELEMENTS} elements"))
}
