//! Reductions, running totals, sorting and searching.

use tensorweft_graph::{DType, Result};

use super::parameters::{Axes, IsRightSide};
use super::{floating, or_flat, reduced};
use crate::tensor::promotion::{accumulated, float_for, is_integral, promoted};
use crate::tensor::{Operand, Size, Tensor, failed};

const KEEP_AXIS: &str = "to keep the axes, give the option keepdims";

declare! {
    Method "";
    /// The sum over `axis`, or several, or all. Integers and bools are summed in 64 bits.
    sum(x: Tensor, axis: Option<Axes>; SumOptions { dtype: Option<DType>, keepdims: bool = false }) -> Widened or KEEP_AXIS {
        reduced(&accumulating(&x, dtype)?, axis, keepdims, &Tensor::sum)
    }
    /// The product over `axis`, or several, or all. Integers and bools are multiplied in 64 bits.
    prod(x: Tensor, axis: Option<Axes>; SumOptions { dtype: Option<DType>, keepdims: bool = false }) -> Widened or KEEP_AXIS {
        reduced(&accumulating(&x, dtype)?, axis, keepdims, &Tensor::prod)
    }
    /// The mean over `axis`, or several, or all. Integers and bools give floats.
    mean(x: Tensor, axis: Option<Axes>; SumOptions { dtype: Option<DType>, keepdims: bool = false }) -> Floating or KEEP_AXIS {
        reduced(&dtype.map_or_else(|| x.clone(), |dtype| x.cast(dtype)), axis, keepdims, &mean)
    }
    /// The variance over `axis`, or several, or all.
    var as _(x: Tensor, axis: Option<Axes>; VarianceOptions { correction: f64 = 0.0, keepdims: bool = false }) -> Any or KEEP_AXIS {
        reduced(&floating(&x), axis, keepdims, &|x, axes| x.var(axes, correction))
    }
    /// The standard deviation over `axis`, or several, or all.
    std as _(x: Tensor, axis: Option<Axes>; VarianceOptions { correction: f64 = 0.0, keepdims: bool = false }) -> Any or KEEP_AXIS {
        reduced(&floating(&x), axis, keepdims, &|x, axes| x.std(axes, correction))
    }
    /// The least element over `axis`, or several, or all.
    min(x: Tensor, axis: Option<Axes>; ReduceOptions { keepdims: bool = false }) -> Same or KEEP_AXIS {
        reduced(&x, axis, keepdims, &|x, axes| x.check_not_empty("min", axes).map_or_else(failed, |()| x.min(axes)))
    }
    /// The greatest element over `axis`, or several, or all.
    max(x: Tensor, axis: Option<Axes>; ReduceOptions { keepdims: bool = false }) -> Same or KEEP_AXIS {
        reduced(&x, axis, keepdims, &|x, axes| x.check_not_empty("max", axes).map_or_else(failed, |()| x.max(axes)))
    }
    /// Whether no element is zero, over `axis`, or several, or all.
    all(x: Tensor, axis: Option<Axes>; ReduceOptions { keepdims: bool = false }) -> Bool or KEEP_AXIS {
        reduced(&x, axis, keepdims, &Tensor::all)
    }
    /// Whether some element is not zero, over `axis`, or several, or all.
    any(x: Tensor, axis: Option<Axes>; ReduceOptions { keepdims: bool = false }) -> Bool or KEEP_AXIS {
        reduced(&x, axis, keepdims, &Tensor::any)
    }
    /// How many elements are not zero, over `axis`, or several, or all.
    count_nonzero(x: Tensor, axis: Option<Axes>; ReduceOptions { keepdims: bool = false }) -> I64 or KEEP_AXIS {
        reduced(&x, axis, keepdims, &Tensor::count_nonzero)
    }
    /// The logarithm of the sum of exponentials over `axis`, or several, or all, with no overflow on the way.
    logsumexp(x: Tensor, axis: Option<Axes>; ReduceOptions { keepdims: bool = false }) -> Floating or KEEP_AXIS {
        reduced(&floating(&x), axis, keepdims, &Tensor::logsumexp)
    }
    /// The position of the first greatest element along `axis`.
    argmax as _(x: Tensor, axis: Option<isize> = -1; ReduceOptions { keepdims: bool = false }) -> I64 or KEEP_AXIS {
        arg_extreme(&x, axis, keepdims, Tensor::argmax)
    }
    /// The position of the first least element along `axis`.
    argmin as _(x: Tensor, axis: Option<isize> = -1; ReduceOptions { keepdims: bool = false }) -> I64 or KEEP_AXIS {
        arg_extreme(&x, axis, keepdims, Tensor::argmin)
    }
    /// The running sum along `axis`. Integers and bools are summed in 64 bits.
    cumsum as _(x: Tensor, axis: Option<isize> = -1; RunningOptions { dtype: Option<DType>, include_initial: bool = false }) -> Widened {
        running(accumulating(&x, dtype)?, axis, include_initial.then_some(0), Tensor::cumsum)?
    }
    /// The running product along `axis`. Integers and bools are multiplied in 64 bits.
    cumprod as _(x: Tensor, axis: Option<isize> = -1; RunningOptions { dtype: Option<DType>, include_initial: bool = false }) -> Widened {
        running(accumulating(&x, dtype)?, axis, include_initial.then_some(1), Tensor::cumprod)?
    }
    /// The elements along `axis` in rising order, with NaN last.
    sort(x: Tensor, axis: Option<isize> = -1; SortOptions { descending: bool = false, stable: bool = true }) -> Same {
        let ((x, axis), _always) = (or_flat(x, axis), stable);
        if descending { x.sort_in(tensorweft_ops::Order::Descending, axis) } else { x.sort(axis) }
    }
    /// The positions that sorting takes its elements from. Equal elements keep their order.
    argsort(x: Tensor, axis: Option<isize> = -1; SortOptions { descending: bool = false, stable: bool = true }) -> I64 {
        let ((x, axis), _always) = (or_flat(x, axis), stable);
        if descending { x.arg_top_k(x.size(axis)?, axis) } else { x.argsort(axis) }
    }
    /// The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number.
    top_k(x: Tensor, k: Size, axis: isize = -1) -> Same { x.top_k(k, axis) }
    /// The positions of the `k` greatest elements along `axis`, the greatest first.
    arg_top_k(x: Tensor, k: Size, axis: isize = -1) -> I64 { x.arg_top_k(k, axis) }
    /// The positions at which `values` would go into a sorted vector.
    searchsorted(x: Tensor, values: Operand; SearchOptions {
        /// On which side of equal elements.
        side: IsRightSide = "left",
        /// The positions that sort the vector, if it is not sorted.
        sorter: Option<Tensor>,
    }) -> I64 {
        let sorted = sorter.map_or_else(|| x.clone(), |sorter| x.take(0, &sorter));
        let [sorted, values] = promoted(sorted.into(), values, |dtype| dtype)?;
        sorted.searchsorted(&values, side.0)
    }
    /// True where an element is one of `candidates`.
    is_in as isin(x: Operand, candidates: Operand; MembershipOptions {
        /// True where it is none of them instead.
        invert: bool = false,
    }) -> Bool {
        let [x, candidates] = promoted(x, candidates, |dtype| dtype)?;
        if invert { !x.is_in(&candidates) } else { x.is_in(&candidates) }
    }
}

fn accumulating(x: &Tensor, dtype: Option<DType>) -> Result<Tensor> {
    Ok(x.cast(dtype.unwrap_or(accumulated(x.dtype()?))))
}

fn mean(x: &Tensor, axes: &[isize]) -> Tensor {
    Tensor::attempt(|| match x.dtype()? {
        // A sum in f32 would not be exact.
        dtype if is_integral(dtype) && float_for(dtype) == DType::F32 => {
            Ok(accumulating(x, None)?.sum(axes).cast(DType::F32) / x.count_over(axes)?)
        }
        _ => Ok(floating(x).mean(axes)),
    })
}

fn arg_extreme(x: &Tensor, axis: Option<isize>, keepdims: bool, find: fn(&Tensor, isize) -> Tensor) -> Tensor {
    reduced(x, axis.map(|axis| Axes(vec![axis])), keepdims, &|x, _| {
        let (x, axis) = or_flat(x.clone(), axis);
        find(&x, axis)
    })
}

fn running(x: Tensor, axis: Option<isize>, initial: Option<i32>, scan: fn(&Tensor, isize) -> Tensor) -> Result<Tensor> {
    let (x, axis) = or_flat(x, axis);
    let Some(initial) = initial else { return Ok(scan(&x, axis)) };
    let mut shape = x.sizes()?;
    shape[x.axis(axis)?] = 1.into();
    Ok(Tensor::concat(&[&Tensor::filled(initial, x.dtype()?, &shape), &scan(&x, axis)], axis))
}
