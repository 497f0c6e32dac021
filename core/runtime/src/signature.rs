//! What a program was built for: a spec for each input, whose symbols a run binds.

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Bytes, Dim, InputSpec, Sizes, TensorType, dims};

/// Longer lists of integers are data rather than shapes.
const MOST_SIZES: usize = 64;

/// An input, with its content where the structure of a graph depends on that.
pub(crate) type Given<'a> = (&'a Data, Option<Array>);

pub(crate) fn exactly(given: &[Given]) -> Vec<InputSpec> {
    let type_of = |data: &Data| InputSpec::Type(TensorType::new(data.dtype(), dims(data.shape())));
    // A spec outlives the run, after which the caller may change the memory that it lent.
    let copy_of = |value: &Array| {
        let copy = Array::from_bytes(value.dtype(), value.shape().to_vec(), Bytes::new(value.bytes().to_vec()));
        InputSpec::Value(copy.expect("it has the same size"))
    };
    given.iter().map(|(data, value)| value.as_ref().map_or_else(|| type_of(data), copy_of)).collect()
}

/// The size of each symbol, if `given` meets the specs.
pub(crate) fn bind(specs: &[InputSpec], given: &[Given]) -> Option<Sizes> {
    let mut sizes = Sizes::new();
    let mut unify = |dim: &Dim, size: i64| unify(&mut sizes, dim, size);
    let holds = specs.iter().zip(given).all(|(spec, (data, value))| match spec {
        InputSpec::Value(expected) => value.as_ref().is_some_and(|value| value.same_content(expected)),
        InputSpec::Type(ty) => {
            ty.dtype == data.dtype()
                && ty.shape.len() == data.shape().len()
                && ty.shape.iter().zip(data.shape()).all(|(dim, &size)| unify(dim, size as i64))
        }
        InputSpec::Sizes(ty, dims) => value.as_ref().is_some_and(|value| {
            value.ty() == *ty && dims.iter().zip(value.scalars()).all(|(dim, size)| unify(dim, size.as_int() as i64))
        }),
    });
    holds.then_some(sizes)
}

/// [`bind`] for specs that are all types.
pub(crate) fn bind_types(specs: &[InputSpec], given: &[TensorType]) -> Option<Sizes> {
    let mut sizes = Sizes::new();
    let holds = specs.iter().map(InputSpec::ty).zip(given).all(|(ty, given)| {
        ty.dtype == given.dtype
            && ty.shape.len() == given.shape.len()
            && ty
                .shape
                .iter()
                .zip(&given.shape)
                .all(|(dim, size)| size.known().is_some_and(|size| unify(&mut sizes, dim, size)))
    });
    holds.then_some(sizes)
}

fn unify(sizes: &mut Sizes, dim: &Dim, size: i64) -> bool {
    let bound = dim.as_symbol().filter(|_| size >= 0).map(|name| *sizes.entry(name.clone()).or_insert(size));
    bound.or(dim.known()) == Some(size)
}

/// `exact`, with a symbol for each size that was another in `earlier`. Sizes that changed alike share one.
/// `None` if none did.
pub(crate) fn generalised(earlier: &[InputSpec], exact: &[InputSpec]) -> Option<Vec<InputSpec>> {
    let mut changes: Vec<(Dim, Dim)> = Vec::new();
    let mut merge = |before: &[Dim], now: &[Dim]| -> Vec<Dim> {
        let each = before.iter().zip(now).map(|(before, now)| {
            if before == now || !now.is_non_negative() {
                return now.clone();
            }
            let change = (before.clone(), now.clone());
            let number = changes.iter().position(|known| *known == change).unwrap_or_else(|| {
                changes.push(change);
                changes.len() - 1
            });
            Dim::symbol(&format!("n{number}"))
        });
        each.collect()
    };
    let specs =
        earlier.iter().zip(exact).map(|(before, now)| match (before, now, as_sizes(before).zip(as_sizes(now))) {
            (InputSpec::Type(before), InputSpec::Type(now), _) if before.shape.len() == now.shape.len() => {
                InputSpec::Type(TensorType::new(now.dtype, merge(&before.shape, &now.shape)))
            }
            (_, _, Some((old, new))) if before.ty() == now.ty() && old != new => {
                InputSpec::Sizes(now.ty(), merge(&old, &new))
            }
            _ => now.clone(),
        });
    Some(specs.collect()).filter(|_| !changes.is_empty())
}

fn as_sizes(spec: &InputSpec) -> Option<Vec<Dim>> {
    match spec {
        InputSpec::Value(array) if array.dtype().is_integer() && array.len() <= MOST_SIZES => {
            array.scalars().map(|size| i64::try_from(size.as_int()).ok().map(Dim::from)).collect()
        }
        InputSpec::Sizes(_, dims) => Some(dims.clone()),
        _ => None,
    }
}
