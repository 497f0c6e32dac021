//! Ops that are no method: they make tensors, or take several alike.

use tensorweft_graph::{DType, Graph, Result};

use super::parameters::IsCartesian;
use crate::tensor::promotion::{all_promoted, float_for, promoted};
use crate::tensor::{Operand, Size, Tensor, ty};

declare! {
    Function "";
    /// A tensor whose every element is `value`.
    filled as _(shape: Vec<Size>, value: Operand; FloatOptions { dtype: DType = "f32" }) -> Any { Tensor::filled(value, dtype, &shape) }
    /// A tensor of the dtype, shape and device of `x`, whose every element is `value`.
    full_like as _(x: Tensor, value: Operand) -> Same { x.full_like(value) }
    /// `count` numbers in equal steps from `start` to `stop`.
    linspace as _(start: f64, stop: f64, count: usize; LinspaceOptions {
        /// Whether `stop` is the last of them, or is left out.
        endpoint: bool = true,
        dtype: DType = "f32",
    }) -> Any { Tensor::linspace(start, stop, count, endpoint, dtype) }
    /// A matrix with ones on one diagonal; by default, a square one.
    eye as _(rows: Size, columns: Option<Size>; EyeOptions {
        /// The diagonal, which counts upward from the main one.
        k: i64 = 0,
        dtype: DType = "f32",
    }) -> Any { Tensor::eye(&rows, columns.unwrap_or(rows.clone()), k, dtype) }
    /// For each of some vectors, its elements along one axis of their grid.
    meshgrid as _(vectors: Vec<Tensor>; GridOptions {
        /// With "xy", the first two axes are swapped, so that the first vector runs along the rows.
        indexing: IsCartesian = "xy",
    }) -> List {
        let grids = Tensor::meshgrid(&Vec::from_iter(&vectors));
        let swaps = indexing.0 && vectors.len() > 1;
        Vec::from_iter(grids.into_iter().map(|grid| if swaps { grid.move_axes(&[0], &[1]) } else { grid }))
    }
    /// Complex numbers from their parts.
    complex as _(real: Operand, imaginary: Operand) -> Any {
        let [real, imaginary] = promoted(real, imaginary, |dtype| float_for(dtype).accumulator())?;
        Tensor::complex(&real, &imaginary)
    }
    /// The real parts.
    real(x: Tensor) -> Real { x.real() }
    /// The imaginary parts.
    imag(x: Tensor) -> Real { x.imag() }
    /// Joins `parts` along an existing axis.
    concat(parts: Vec<Tensor>, axis: Option<isize> = 0) -> Same {
        let parts: Vec<Tensor> = all_promoted(&parts)?.into_iter().map(|part| super::or_flat(part, axis).0).collect();
        Tensor::concat(&Vec::from_iter(&parts), axis.unwrap_or(0))
    }
    /// Joins `entries` along a new axis.
    stack(entries: Vec<Tensor>, axis: isize = 0) -> Same { Tensor::stack(&Vec::from_iter(&all_promoted(&entries)?), axis) }
    /// The tensors, each broadcast to the shape of them all.
    broadcast_arrays as _(tensors: Vec<Tensor>) -> List { broadcast(&tensors)? }
    /// NumPy's `einsum`, such as "bij,bjk->bik".
    einsum as _(equation: String, operands: Vec<Tensor>) -> Same { Tensor::einsum(&equation, &Vec::from_iter(&all_promoted(&operands)?)) }
}

fn broadcast(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut shape = Vec::new();
    for tensor in tensors {
        shape = Graph::new().broadcast_shape(&shape, &ty(tensor)?.shape)?;
    }
    let shape: Vec<Size> = shape.into_iter().map(Size).collect();
    Ok(tensors.iter().map(|tensor| tensor.expand(&shape)).collect())
}
