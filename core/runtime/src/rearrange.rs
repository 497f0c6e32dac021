//! Joins and splits any number of tensors where they are. On a GPU, one program for each dtype copies every block.

use tensorweft_compiler::{Data, Varying};
use tensorweft_graph::{
    Array, Bytes, DType, Dim, Error, Graph, Op, Result, Sizes, TensorType, element_count, ensure_room,
};

use crate::DeviceHandle;
use crate::tensor::compiled;

/// `count` positions of an axis, from `from` in one tensor to `to` in another.
struct Copy<'a> {
    source: &'a Data,
    /// The length of the axis there.
    len: usize,
    from: usize,
    to: usize,
    count: usize,
}

pub(crate) async fn join(parts: &[Data], axis: usize, new_axis: bool, device: &DeviceHandle) -> Result<Data> {
    let shape_of = |part: &Data| {
        let mut shape = part.shape().to_vec();
        if new_axis {
            shape.insert(axis.min(shape.len()), 1);
        }
        shape
    };
    let (mut shape, mut copies, mut total) = (shape_of(&parts[0]), Vec::new(), 0usize);
    for source in parts {
        let source_shape = shape_of(source);
        let fits = source_shape.len() == shape.len()
            && (0..source_shape.len()).all(|other| other == axis || source_shape[other] == shape[other]);
        if !fits || source.dtype() != parts[0].dtype() {
            let [first, other] = [&parts[0], source].map(|part| format!("{}{:?}", part.dtype(), part.shape()));
            return Err(Error::invalid(format!("{first} and {other} cannot be joined along axis {axis}")));
        }
        copies.push(Copy { source, len: source_shape[axis], from: 0, to: total, count: source_shape[axis] });
        total = total.saturating_add(source_shape[axis]);
    }
    shape[axis] = total;
    assemble(&copies, &shape, axis, &shape, device).await
}

pub(crate) async fn split(
    source: &Data,
    axis: usize,
    sizes: &[usize],
    keep_axis: bool,
    device: &DeviceHandle,
) -> Result<Vec<Data>> {
    let (mut parts, mut from, mut shape) = (Vec::new(), 0, source.shape().to_vec());
    for &count in sizes {
        shape[axis] = count;
        let named = if keep_axis { shape.clone() } else { [&shape[..axis], &shape[axis + 1..]].concat() };
        parts.push(
            assemble(&[Copy { source, len: source.shape()[axis], from, to: 0, count }], &shape, axis, &named, device)
                .await?,
        );
        from += count;
    }
    Ok(parts)
}

/// A tensor of `shape` that `copies` fill, under the shape `named`.
async fn assemble(
    copies: &[Copy<'_>],
    shape: &[usize],
    axis: usize,
    named: &[usize],
    device: &DeviceHandle,
) -> Result<Data> {
    let (dtype, count) = (copies[0].source.dtype(), element_count(shape)?);
    let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product::<usize>());
    if count == 0 || dtype == DType::F64 || copies.iter().all(|copy| matches!(copy.source, Data::Host(_))) {
        ensure_room(count * dtype.size())?;
        let (mut arrays, mut bytes, step) =
            (Vec::new(), Vec::<u8>::with_capacity(count * dtype.size()), inner * dtype.size());
        for copy in copies {
            arrays.push(copy.source.read().await?);
        }
        for line in 0..outer.min(count) {
            for (copy, array) in copies.iter().zip(&arrays) {
                bytes.extend(&array.bytes()[(line * copy.len + copy.from) * step..][..copy.count * step]);
            }
        }
        return Array::from_bytes(dtype, named.to_vec(), Bytes::new(bytes)).map(Data::Host);
    }
    // So the parts of a stack, which differ only in where they go, share one layout of the program.
    let varying = Varying { symbol: "to".into(), bound: "last".into() };
    let (program, whole) = (compiled(copier(dtype)?, device, Some(varying))?, device.backend.allocate(dtype, named)?);
    for &Copy { source, len, from, to, count } in copies {
        let sizes: Sizes = SYMBOLS
            .map(Into::into)
            .into_iter()
            .zip([outer, inner, shape[axis], len, from, to, count, shape[axis] - count].map(|size| size as i64))
            .collect();
        program.run_at(&sizes, vec![whole.clone(), source.clone()]).await?;
    }
    Ok(whole)
}

const SYMBOLS: [&str; 8] = ["outer", "inner", "total", "len", "from", "to", "count", "last"];

fn copier(dtype: DType) -> Result<Graph> {
    let (mut graph, [outer, inner, total, len, from, to, count, _]) = (Graph::new(), SYMBOLS.map(Dim::symbol));
    let [whole, source] =
        [total, len].map(|len| graph.input(TensorType::new(dtype, vec![outer.clone(), len, inner.clone()])));
    let part = graph.slice(source, 1, from, 1, count)?;
    let updated = graph.push(Op::Update { axis: 1, start: to }, &[whole, part])?;
    graph.outputs = vec![graph.slice(updated, 1, Dim::ZERO, 1, Dim::ZERO)?];
    Ok(graph)
}
