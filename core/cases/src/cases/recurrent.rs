//! RNN, GRU and LSTM layers.

use tensorweft_graph::{
    Activation, Array, Cell, Composite, DType, Dim, Direction, MapOp, Real, Recurrence, Result, Value, dims,
};

use super::backward::gradients;
use crate::Builder;

const CELLS: [Cell; 6] = [
    Cell::Lstm { has_peepholes: false, input_forget: false },
    Cell::Gru { linear_before_reset: true },
    Cell::RESET_FIRST_GRU,
    Cell::Rnn,
    Cell::Lstm { has_peepholes: true, input_forget: false },
    Cell::Lstm { has_peepholes: true, input_forget: true },
];

/// Every cell and activation, over operands of any layout, with known and open sizes.
pub fn recurrent(case: &mut Builder) -> Result<Vec<Value>> {
    let sizes = [case.size(6), case.size(4), case.size(70)];
    let dtype = if case.number % 11 == 10 { DType::F64 } else { DType::F32 };
    let cell = CELLS[case.number / 2 % CELLS.len()];
    layer(case, cell, dtype, sizes)
}

/// The widest cell that one workgroup takes, and those whose units workgroups or threads share out.
pub fn wide_recurrent(case: &mut Builder) -> Result<Vec<Value>> {
    let (cell, sizes) = [
        (CELLS[0], [2, 1, 256]),
        (CELLS[4], [3, 5, 262]),
        (CELLS[2], [3, 2, 259]),
        (CELLS[1], [2, 1, 272]),
        (CELLS[3], [1, 3, 260]),
        (CELLS[2], [0, 2, 264]),
    ][case.number % 6];
    layer(case, cell, DType::F32, sizes)
}

/// Of each cell that has a gradient op, narrow and wide, with the layer's results.
pub fn recurrent_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    use Activation::{Affine, HardSigmoid, Relu, Sigmoid, Tanh};
    let cell = [CELLS[0], CELLS[1], CELLS[3]][case.number % 3];
    let sizes = if case.number % 16 < 2 { [2, 2, 260] } else { [case.size(5), case.size(4), case.size(40).max(1)] };
    let rare = [HardSigmoid(Real(0.2), Real(0.5)), Relu, Affine(Real(0.4), Real(0.3))];
    let mut direction = |reverse| Direction { reverse, activations: case.pick(&[[Sigmoid, Tanh, Tanh], rare]) };
    let mut directions = vec![direction(false), direction(true)];
    if case.one_in(2) {
        directions.remove(case.rng.usize(..2));
    }
    let recurrence = Recurrence { cell, directions, clip: None, has_mask: case.one_in(2), records_tape: false };
    let operands = operands(case, &recurrence, DType::F32, sizes)?;
    let inputs = case.graph.inputs().to_vec();
    let mut results = case.graph.push_with_results(Composite::Recurrent(recurrence), &operands)?;
    // The final states reach each output, so that every result has a gradient.
    let mut total = results[0];
    for &state in &results[1..] {
        total = case.graph.map(MapOp::Add, &[total, state])?;
    }
    case.magnitude = 4.0 * (sizes[0] * sizes[1]).max(1) as f64;
    results.extend(gradients(case, total, &inputs)?);
    Ok(results)
}

fn layer(case: &mut Builder, cell: Cell, dtype: DType, sizes: [usize; 3]) -> Result<Vec<Value>> {
    let reversed = case.pick(&[&[false][..], &[true], &[false, true]]);
    let directions = reversed.iter().map(|&reverse| Direction { reverse, activations: activations(case) }).collect();
    let recurrence = Recurrence {
        cell,
        directions,
        clip: case.one_in(3).then_some(Real(0.7)),
        has_mask: case.one_in(2),
        records_tape: false,
    };
    let operands = operands(case, &recurrence, dtype, sizes)?;
    case.magnitude = 2.0;
    let mut results = case.graph.push_with_results(Composite::Recurrent(recurrence), &operands)?;
    results[0] = case.graph.map(MapOp::Neg, &results[..1])?;
    Ok(results)
}

fn operands(case: &mut Builder, recurrence: &Recurrence, dtype: DType, sizes: [usize; 3]) -> Result<Vec<Value>> {
    let [time, batch, units] = sizes;
    let (cell, direction_count) = (recurrence.cell, recurrence.directions.len());
    let open = if dtype == DType::F32 { 2 } else { 0 };
    let shape = case.dims(&[time, batch, direction_count, cell.gates(), units], open);
    let state: Vec<Dim> = [1, 2, 4].map(|axis| shape[axis].clone()).into();

    let mut operands =
        vec![case.operand(dtype, &shape)?, weights(case, dtype, [direction_count, cell.gates(), units, units])?];
    for _ in 0..cell.states() {
        operands.push(if case.one_in(3) { case.graph.full(dtype, 0, &state)? } else { case.operand(dtype, &state)? });
    }
    match cell {
        Cell::Gru { linear_before_reset: true } => {
            operands.push(case.weights(dtype, &dims(&[direction_count, units]))?)
        }
        Cell::Lstm { has_peepholes: true, .. } => {
            operands.push(case.weights(dtype, &dims(&[direction_count, 3, units]))?)
        }
        _ => {}
    }
    if recurrence.has_mask {
        let mask: Vec<i32> = (0..time * batch).map(|_| case.rng.i32(-1..=1)).collect();
        operands.push(case.input_as(&shape[..2], Array::from_vec(mask, &[time, batch])?));
    }
    Ok(operands)
}

/// Of the size that trained ones have, so that the steps do not magnify rounding errors. Stored either way round.
fn weights(case: &mut Builder, dtype: DType, shape: [usize; 4]) -> Result<Value> {
    let scale = (shape[3] as f64).sqrt().recip();
    let drawn = case.array(dtype, &shape);
    let array = Array::from_scalars(dtype, &shape, drawn.scalars().map(|weight| (weight.as_f64() * scale).into()))?;
    let stored = if case.one_in(3) { case.input(array) } else { case.graph.constant(array) };
    if case.one_in(3) { Ok(stored) } else { case.graph.transpose(stored) }
}

fn activations(case: &mut Builder) -> [Activation; 3] {
    let (alpha, beta) = (Real(0.4), Real(0.3));
    let others = [
        Activation::Relu,
        Activation::Softsign,
        Activation::Softplus,
        Activation::LeakyRelu(alpha),
        // At any other threshold it jumps, and rounding could take a sum to either side.
        Activation::ThresholdedRelu(Real(0.0)),
        Activation::Elu(alpha),
        Activation::Affine(alpha, beta),
        Activation::ScaledTanh(alpha, beta),
    ];
    if case.one_in(3) {
        return [Activation::Sigmoid, Activation::Tanh, Activation::Tanh];
    }
    [case.pick(&[Activation::Sigmoid, Activation::HardSigmoid(alpha, beta)]), case.pick(&others), case.pick(&others)]
}
