//! Sorting and searching. An op whose result's size depends on values reads its operand at once.

use tensorweft_graph::{Array, DType, Error, Graph, Result, Value};
use tensorweft_ops::{self as ops, Distinct, Order, Sorted};

use super::{Size, Tensor, from_array, is_traced, stored_data, ty};

/// Up to this many candidates, comparing with each is quicker than a search.
const FEW: usize = 16;

/// The distinct elements of a tensor, in rising order. Each NaN is one of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// A vector.
    pub values: Tensor,
    /// The row-major position at which each first stands.
    pub indices: Tensor,
    /// In the tensor's shape, which of them each element is.
    pub inverse_indices: Tensor,
    /// How often each occurs.
    pub counts: Tensor,
}

impl Tensor {
    fn sorted(&self, axis: isize, k: Option<Size>, order: Order, take: fn(Sorted) -> Value) -> Tensor {
        self.along(axis, |graph: &mut Graph, x, axis| {
            let k = k.map_or_else(|| graph.shape(x)[axis].clone(), |k| k.0);
            ops::top_k(graph, x, axis, &k, order).map(take)
        })
    }

    /// The elements along `axis` in rising order, with NaN last.
    pub fn sort(&self, axis: isize) -> Tensor {
        self.sort_in(Order::Ascending, axis)
    }

    pub(super) fn sort_in(&self, order: Order, axis: isize) -> Tensor {
        self.along(axis, |graph: &mut Graph, x, axis| ops::sort(graph, x, axis, order))
    }

    /// The i64 positions that [`Tensor::sort`] takes its elements from. Equal elements keep their order.
    pub fn argsort(&self, axis: isize) -> Tensor {
        self.sorted(axis, None, Order::Ascending, |sorted| sorted.indices)
    }

    /// The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number.
    pub fn top_k(&self, k: impl Into<Size>, axis: isize) -> Tensor {
        self.sorted(axis, Some(k.into()), Order::Descending, |sorted| sorted.values)
    }

    /// The i64 positions of [`Tensor::top_k`].
    pub fn arg_top_k(&self, k: impl Into<Size>, axis: isize) -> Tensor {
        self.sorted(axis, Some(k.into()), Order::Descending, |sorted| sorted.indices)
    }

    /// The i64 positions at which `values` would go into this sorted vector: before its equal elements, or `after` them.
    pub fn searchsorted(&self, values: &Tensor, after: bool) -> Tensor {
        Self::attempt(|| {
            let len = self.size(0)?.value()?;
            let sorted = self.slice(0, ..len);
            Ok(Self::record(&[&sorted, values], |graph, x| ops::search_sorted(graph, x[0], x[1], after)))
        })
    }

    /// True where an element is one of `candidates`.
    pub fn is_in(&self, candidates: &Tensor) -> Tensor {
        Self::attempt(|| {
            let candidates = candidates.flatten();
            let count = candidates.size(0)?.value()?;
            if count <= FEW || self.is_complex() {
                return Ok(self.unsqueeze(-1).equal(candidates).any(&[-1]));
            }
            let sorted = candidates.sort(0);
            Ok(sorted.take(0, &sorted.searchsorted(self, false).minimum(count as i64 - 1)).equal(self))
        })
    }

    /// The elements, for an `op` that needs them now.
    async fn read_for(&self, op: &str) -> Result<Array> {
        let constant = if is_traced(self) { self.stop_gradient() } else { self.clone() };
        let data = stored_data(&constant).await.map_err(|error| match is_traced(self) {
            true => error
                .at(op)
                .with_help("the size of its result depends on values; keep the shape, and choose with `select`"),
            false => error,
        })?;
        data.read().await
    }

    /// The row-major positions at which this mask is true.
    pub(super) fn true_positions(&self) -> Result<Tensor> {
        let read = self.read_for("indexing by a mask");
        #[cfg(not(target_family = "wasm"))]
        let mask = pollster::block_on(read)?;
        #[cfg(target_family = "wasm")]
        let mask = match super::on_host(self) {
            Some(_) => tensorweft_compiler::steps::at_once(read)?,
            None => {
                return Err(Error::invalid("a mask has to be on the host").with_help("index by what `nonzero` gives"));
            }
        };
        let positions = ops::nonzero_positions(&mask)?;
        let count = positions.len();
        Self::from_vec(positions, &[count])
    }

    /// For each axis, the i64 positions of the elements that are not zero.
    ///
    /// # Errors
    /// As for [`Tensor::eval`], or if it has no axes.
    #[cfg(not(target_family = "wasm"))]
    pub fn nonzero(&self) -> Result<Vec<Tensor>> {
        pollster::block_on(self.nonzero_async())
    }

    /// [`Tensor::nonzero`] without blocking.
    ///
    /// # Errors
    /// As for [`Tensor::nonzero`].
    pub async fn nonzero_async(&self) -> Result<Vec<Tensor>> {
        if self.rank()? == 0 {
            return Err(
                Error::invalid(format!("nonzero of {}: it has no axes", ty(self)?)).with_help("flatten it first")
            );
        }
        let all = ops::nonzero(&self.cast(DType::Bool).read_for("nonzero").await?)?;
        let row_bytes = all.bytes().len() / self.rank()?;
        let row =
            |axis| Array::from_bytes(DType::I64, vec![all.shape()[1]], all.bytes().peek(axis * row_bytes, row_bytes));
        (0..self.rank()?).map(|axis| Ok(self.beside_it(row(axis)?))).collect()
    }

    /// The distinct elements.
    ///
    /// # Errors
    /// As for [`Tensor::eval`].
    #[cfg(not(target_family = "wasm"))]
    pub fn unique(&self) -> Result<Unique> {
        pollster::block_on(self.unique_async())
    }

    /// [`Tensor::unique`] without blocking.
    ///
    /// # Errors
    /// As for [`Tensor::eval`].
    pub async fn unique_async(&self) -> Result<Unique> {
        let elements = self.read_for("unique").await?;
        let shape = self.shape()?;
        tensorweft_graph::ensure_room(elements.len().saturating_mul(6 * size_of::<u64>()))?;
        let Distinct { firsts, counts, inverse } =
            ops::distinct(&ops::sort_keys(&elements), shape.iter().product(), self.dtype()?.real().is_float());
        let count = [firsts.len()];
        let indices = self.beside_it(Array::from_vec(firsts, &count)?);
        Ok(Unique {
            values: self.flatten().take(0, &indices),
            indices,
            inverse_indices: self.beside_it(Array::from_vec(inverse, shape)?),
            counts: self.beside_it(Array::from_vec(counts, &count)?),
        })
    }

    /// Repeats each element along `axis` as often as its entry of the vector `times` says.
    ///
    /// # Errors
    /// As for [`Tensor::eval`], or if `times` has a negative entry or another length.
    #[cfg(not(target_family = "wasm"))]
    pub fn repeat_each(&self, times: &Tensor, axis: isize) -> Result<Tensor> {
        pollster::block_on(self.repeat_each_async(times, axis))
    }

    /// [`Tensor::repeat_each`] without blocking.
    ///
    /// # Errors
    /// As for [`Tensor::repeat_each`].
    pub async fn repeat_each_async(&self, times: &Tensor, axis: isize) -> Result<Tensor> {
        let times: Vec<i64> = times.as_indices().expand(&[self.size(axis)?]).read_for("repeat").await?.to_vec()?;
        let total = times.iter().try_fold(0usize, |total, &times| total.checked_add(times.try_into().ok()?));
        let total = total.ok_or_else(|| Error::invalid("an element cannot be repeated a negative number of times"))?;
        tensorweft_graph::ensure_room(total.saturating_mul(size_of::<i64>()))?;
        let sources =
            (0..).zip(times).flat_map(|(position, times)| std::iter::repeat_n::<i64>(position, times as usize));
        Ok(self.take(axis, &Self::from_vec(sources.collect(), &[total])?))
    }

    /// `array` on this tensor's device.
    fn beside_it(&self, array: Array) -> Tensor {
        match super::device_of(self) {
            Some(device) if device.is_cpu() => super::computed(tensorweft_compiler::Data::Host(array), &device),
            Some(device) => from_array(array).to(&device),
            None => from_array(array),
        }
    }
}
