//! The typing rule of each op.

use crate::results::packed_shape;
use crate::{
    Activations, Composite, DType, Dim, Error, Graph, List, MAX_RANK, MapOp, Misuse, Op, Recurrence, ReduceOp, Result,
    TensorType, Value, WeightFormat, Window, element_count, ensure_countable,
};

/// The reason that operands do not fit.
struct Misfit(String, Option<Misuse>);

impl<T: Into<String>> From<T> for Misfit {
    fn from(reason: T) -> Self {
        Self(reason.into(), None)
    }
}

type Checked<T> = Result<T, Misfit>;

/// No real window comes near this many taps; a larger one is a damaged file.
const MAX_WINDOW_TAPS: usize = 1 << 20;

fn check(holds: bool, reason: impl FnOnce() -> String) -> Checked<()> {
    if holds { Ok(()) } else { Err(reason().into()) }
}

fn check_dtype(holds: bool, reason: impl FnOnce() -> String) -> Checked<()> {
    if holds { Ok(()) } else { Err(Misfit(reason(), Some(Misuse::DType))) }
}

impl Graph {
    pub(crate) fn infer(&mut self, op: &Op, inputs: &[Value]) -> Result<TensorType> {
        let types: Vec<TensorType> = inputs.iter().map(|&input| self.ty(input).clone()).collect();
        let ty =
            self.result_type(op, &types).and_then(|ty| self.check_result(ty)).map_err(|Misfit(reason, misuse)| {
                let operands = types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(" and ");
                Error::invalid(format!(
                    "{}{}{operands}: {reason}",
                    op.name(),
                    if types.is_empty() { "" } else { " of " }
                ))
                .due_to(misuse)
            })?;
        ensure_countable(&ty.shape).map(|()| ty)
    }

    fn check_result(&mut self, ty: TensorType) -> Checked<TensorType> {
        check(ty.shape.len() <= MAX_RANK, || format!("the result has more than {MAX_RANK} axes"))?;
        for dim in &ty.shape {
            check(self.assume_at_most(&Dim::ZERO, dim), || format!("the result would have shape {}", List(&ty.shape)))?;
        }
        Ok(ty)
    }

    fn result_type(&mut self, op: &Op, types: &[TensorType]) -> Checked<TensorType> {
        let has_axis = |x: &TensorType, axis: usize| check(axis < x.shape.len(), || format!("there is no axis {axis}"));
        let like = |x: &TensorType, shape: Vec<Dim>| Ok(TensorType::new(x.dtype, shape));
        match (op, types) {
            (Op::Constant(array), []) => Ok(array.ty()),
            (Op::Size(_), []) => Ok(TensorType::new(DType::I64, Vec::new())),
            (Op::StopGradient | Op::InRange { .. }, [x]) => Ok(x.clone()),
            (Op::Iota(len), []) => Ok(TensorType::new(DType::I64, vec![len.clone()])),
            (Op::Map(op), _) if types.len() == op.arity() => self.map_type(*op, types),
            (Op::Reduce { op, axes }, [x]) => {
                check_reduction(*op, x.dtype)?;
                check(axes.is_sorted_by(|a, b| a < b), || format!("the axes {axes:?} repeat"))?;
                let mut shape = x.shape.clone();
                for &axis in axes {
                    has_axis(x, axis)?;
                    shape[axis] = Dim::ONE;
                }
                like(x, shape)
            }
            (Op::Scan(op), [x]) if *op != ReduceOp::Mean => {
                check_reduction(*op, x.dtype)?;
                has_axis(x, 0).map(|()| x.clone())
            }
            (Op::Reshape(shape), [x]) => {
                check(shape.len() <= MAX_RANK, || format!("the result has more than {MAX_RANK} axes"))?;
                let fits = self.assume_equal(&x.count(), &shape.iter().product());
                check(fits, || format!("its {} elements do not fill shape {}", x.count(), List(shape)))?;
                like(x, shape.clone())
            }
            (Op::Permute(order), [x]) => {
                let complete = order.len() == x.shape.len() && (0..order.len()).all(|axis| order.contains(&axis));
                check(complete, || format!("{order:?} does not name each axis once"))?;
                like(x, order.iter().map(|&axis| x.shape[axis].clone()).collect())
            }
            (Op::Broadcast(shape), [x]) => {
                let fits = shape.len() == x.shape.len()
                    && x.shape.iter().zip(shape).all(|(from, to)| *from == 1 || self.assume_equal(from, to));
                check(fits, || format!("it does not stretch to {}", List(shape)))?;
                like(x, shape.clone())
            }
            (Op::Slice { axis, start, step, len }, [x]) => {
                has_axis(x, *axis)?;
                let last = start + (len - 1) * *step;
                let (low, high) = if *step < 0 { (&last, start) } else { (start, &last) };
                let inside = *len == 0
                    || (self.assume_at_most(&Dim::ZERO, low) && self.assume_at_most(&(high + 1), &x.shape[*axis]));
                check(inside, || format!("positions {start} to {last} lie outside axis {axis}"))?;
                like(x, replaced(&x.shape, *axis, len.clone()))
            }
            (Op::Concat { axis }, [first, ..]) => {
                has_axis(first, *axis)?;
                same_dtype(types)?;
                types.iter().try_for_each(|other| self.same_but_for(&first.shape, &other.shape, Some(*axis)))?;
                like(first, replaced(&first.shape, *axis, types.iter().map(|x| &x.shape[*axis]).sum()))
            }
            (Op::Gather { axis }, [data, indices]) => {
                has_axis(data, *axis)?;
                check_dtype(matches!(indices.dtype, DType::I32 | DType::I64), || "indices must be i32 or i64".into())?;
                self.same_but_for(&data.shape, &indices.shape, Some(*axis))?;
                like(data, indices.shape.clone())
            }
            (Op::Update { axis, start }, [whole, part]) => {
                has_axis(whole, *axis)?;
                same_dtype(types)?;
                self.same_but_for(&whole.shape, &part.shape, Some(*axis))?;
                let end = start + &part.shape[*axis];
                let inside = self.assume_at_most(&Dim::ZERO, start) && self.assume_at_most(&end, &whole.shape[*axis]);
                check(inside, || format!("positions {start} to {end} lie outside axis {axis}")).map(|()| whole.clone())
            }
            (Op::Composite(Composite::Scatter { join }), [data, indices, updates]) if data.shape.len() == 3 => {
                same_dtype(&[data.clone(), updates.clone()])?;
                check(indices.dtype == DType::I64 && *join != Some(ReduceOp::Mean), || "it is not defined".into())?;
                join.iter().try_for_each(|&op| check_reduction(op, data.dtype))?;
                self.same_but_for(&data.shape, &indices.shape, Some(1))?;
                self.same_but_for(&indices.shape, &updates.shape, None).map(|()| data.clone())
            }
            (Op::Composite(Composite::Recurrent(recurrence)), _) => self.recurrent_type(recurrence, types),
            (Op::Composite(Composite::RecurrentGradient(recurrence)), _) => {
                self.recurrent_gradient_type(recurrence, types)
            }
            (Op::Composite(Composite::ScanLoop { scan, result }), _) => Ok(scan.result_type(self, types, *result)?),
            (Op::Call { callee, result }, _) => Ok(callee.result_type(self, types, *result)?),
            (Op::Composite(Composite::Sort { .. }), [x]) => {
                has_axis(x, 0)?;
                check_reduction(ReduceOp::Max, x.dtype).map(|()| x.clone())
            }
            (Op::Composite(Composite::TopK { count, .. }), [x]) => {
                has_axis(x, 0)?;
                check_reduction(ReduceOp::Max, x.dtype)?;
                let last = x.shape.len() - 1;
                check(self.assume_at_most(count, &x.shape[last]), || {
                    format!("it has fewer than {count} to choose from")
                })?;
                Ok(TensorType::new(DType::I64, replaced(&x.shape, last, count.clone())))
            }
            (Op::Composite(Composite::Sample), [logits, settings]) if logits.shape.len() == 2 => {
                let wanted = TensorType::new(DType::F32, replaced(&logits.shape, 1, crate::SAMPLE_SETTINGS.into()));
                check(logits.dtype == DType::F32 && *settings == wanted, || "the settings do not fit".into())?;
                check(self.assume_at_most(&Dim::ONE, &logits.shape[1]), || "there are no logits".into())?;
                Ok(TensorType::new(DType::I64, replaced(&logits.shape, 1, Dim::ONE)))
            }
            (Op::Composite(Composite::Quantised { gemm, format, activations }), [x, quants, zeros, scales]) => {
                check(x.dtype.accumulator() == DType::F32 && scales == zeros, || "the scales do not fit".into())?;
                let is_integer =
                    (x.dtype, &**gemm, *format) == (DType::F32, &Composite::MatMul, WeightFormat::PER_COLUMN);
                check(is_integer || *activations != Activations::Uint8ByTensor, || "the weights do not fit".into())?;
                Ok(TensorType::new(x.dtype, self.quantised_shape(gemm, x, quants, zeros, *format)?))
            }
            (Op::Composite(Composite::Dequantise(format)), [blocks]) if blocks.shape.len() == 2 => {
                let k = blocks.shape[1].as_usize().and_then(|bytes| format.row_weights(bytes));
                let k =
                    k.filter(|&k| k > 0 && blocks.dtype == DType::U8).ok_or("its rows are not whole blocks of u8")?;
                Ok(TensorType::new(DType::F32, replaced(&blocks.shape, 1, k.into())))
            }
            (Op::Composite(composite @ Composite::Attention { .. }), [q, k, v, bias @ ..])
                if [q.dtype, k.dtype, v.dtype] == [DType::F32, DType::F16, DType::F16] =>
            {
                check_dtype(bias.iter().all(|bias| bias.dtype == DType::F32), || "the bias must be f32".into())?;
                let shapes: Vec<&[Dim]> = types.iter().map(|x| &x.shape[..]).collect();
                like(q, self.composite_shape(composite, &shapes)?)
            }
            (Op::Composite(Composite::Integer { gemm }), [x, quants, zeros, zero]) => {
                let fits = matches!(x.dtype, DType::U8 | DType::I8) && *zero == TensorType::new(DType::F32, Vec::new());
                check(fits, || "it takes u8 or i8, with one zero point".into())?;
                Ok(TensorType::new(DType::I32, self.quantised_shape(gemm, x, quants, zeros, WeightFormat::PER_COLUMN)?))
            }
            (Op::Composite(composite), [first, ..]) => {
                same_dtype(types)?;
                let integers = matches!(composite, Composite::MatMul | Composite::Conv { .. } | Composite::Pool { .. });
                let defined = first.dtype.is_float() || (integers && first.dtype.is_integer());
                check_dtype(defined, || format!("it is not defined for {}", first.dtype))?;
                let shapes: Vec<&[Dim]> = types.iter().map(|x| &x.shape[..]).collect();
                like(first, self.composite_shape(composite, &shapes)?)
            }
            _ => Err(format!("it cannot take {} operands", types.len()).into()),
        }
    }

    fn map_type(&mut self, op: MapOp, types: &[TensorType]) -> Checked<TensorType> {
        let values = if op == MapOp::Select { &types[1..] } else { types };
        check_dtype(op != MapOp::Select || types[0].dtype == DType::Bool, || "the condition must be bool".into())?;
        same_dtype(values)?;
        types.iter().try_for_each(|other| self.same_but_for(&types[0].shape, &other.shape, None))?;
        let dtype = op
            .result(values[0].dtype)
            .ok_or_else(|| Misfit(format!("it is not defined for {}", values[0].dtype), Some(Misuse::DType)))?;
        Ok(TensorType::new(dtype, types[0].shape.clone()))
    }

    fn quantised_shape(
        &mut self,
        gemm: &Composite,
        x: &TensorType,
        quants: &TensorType,
        zeros: &TensorType,
        format: WeightFormat,
    ) -> Checked<Vec<Dim>> {
        let shape = quants.known_shape().unwrap_or_default();
        let is_integer = !x.dtype.is_float();
        let (block, per_byte) = (format.block(), format.per_element());
        let (weights, k, n) = match (gemm, &shape[..]) {
            (Composite::MatMul, &[rows, n]) => {
                let k = format.weights_in(rows).unwrap_or(0);
                (vec![k, n], k, n)
            }
            (Composite::Conv { groups: 1, .. }, [n, rest @ ..]) if matches!(format, WeightFormat::Int8 { .. }) => {
                (shape.clone(), rest.iter().product(), *n)
            }
            (Composite::Conv { .. }, [n, rest @ ..]) if is_integer && gemm.is_exact_depthwise(&shape) => {
                (shape.clone(), rest.iter().product(), *n)
            }
            _ => return Err("the weights do not fit the matmul or conv".into()),
        };
        let is_stored_so = match format {
            WeightFormat::Uint2 { .. } | WeightFormat::Uint4 { .. } | WeightFormat::Blocks(_) => {
                quants.dtype == DType::U8
            }
            WeightFormat::Int8 { .. } => matches!(quants.dtype, DType::U8 | DType::I8),
            WeightFormat::F16 => quants.dtype == DType::F16,
            WeightFormat::BF16 => quants.dtype == DType::BF16,
        };
        let whole_bytes = block > 0 && (block >= k || block.is_multiple_of(per_byte));
        check(is_stored_so && whole_bytes && k > 0, || "the quantised values are not u8 or i8 in whole blocks".into())?;
        let expected = TensorType::new(DType::F32, crate::dims(&[k.div_ceil(block), n]));
        check(*zeros == expected, || format!("the zero points must be {expected}"))?;
        self.composite_shape(gemm, &[&x.shape, &crate::dims(&weights)])
    }

    fn composite_shape(&mut self, composite: &Composite, shapes: &[&[Dim]]) -> Checked<Vec<Dim>> {
        match (composite, shapes) {
            (Composite::MatMul, [[batch @ .., m, k], [other @ .., rows, n]]) => {
                self.same_but_for(batch, other, None)?;
                check(self.assume_equal(k, rows), || format!("the inner sizes {k} and {rows} differ"))?;
                Ok([batch, &[m.clone(), n.clone()]].concat())
            }
            (Composite::Conv { window, groups }, [x @ [_, .., channels], [filters, size @ .., group_channels]]) => {
                self.same_but_for(size, &crate::dims(&window.size), None)?;
                let fits = self.assume_equal(channels, &(group_channels * *groups));
                check(fits, || {
                    format!("the input has {channels} channels, and the filter takes {}", group_channels * *groups)
                })?;
                let divides = filters.as_usize().is_some_and(|filters| filters.checked_rem(*groups) == Some(0));
                check(divides, || format!("{filters} filters do not divide into {groups} groups"))?;
                self.window_shape(window, x, filters)
            }
            (Composite::Pool { window, .. }, [x @ [_, .., channels]]) => self.window_shape(window, x, channels),
            (Composite::PoolGradient { window, .. }, [x @ [_, .., channels], gradient]) => {
                let pooled = self.window_shape(window, x, channels)?;
                self.same_but_for(&pooled, gradient, None).map(|()| x.to_vec())
            }
            (
                Composite::FilterGradient { window, groups, split_k },
                [x @ [_, .., channels], gradient @ [positions @ .., filters]],
            ) => {
                let result = self.window_shape(window, x, filters)?;
                self.same_but_for(&result, gradient, None)?;
                let share = |whole: &Dim, split_k: usize| {
                    whole.div_exact(&split_k.into()).ok_or_else(|| format!("{whole} does not divide by {split_k}"))
                };
                share(&positions.iter().product(), *split_k).and(share(filters, *groups))?;
                Ok([
                    &[Dim::from(*split_k), filters.clone()],
                    &crate::dims(&window.size)[..],
                    &[share(channels, *groups)?],
                ]
                .concat())
            }
            (Composite::Attention { .. }, [[batch @ .., m, d], k @ [.., n, _], v @ [.., _, e], bias @ ..])
                if bias.len() <= 1 =>
            {
                let matrix = |rows: &Dim, columns: &Dim| [batch, &[rows.clone(), columns.clone()]].concat();
                self.same_but_for(k, &matrix(n, d), None)?;
                self.same_but_for(v, &matrix(n, e), None)?;
                bias.iter().try_for_each(|bias| self.same_but_for(bias, &matrix(m, n), None))?;
                Ok(matrix(m, e))
            }
            (Composite::AttentionGradient { scale, zero_nan, .. }, [q, k, v, y, g, bias @ ..]) => {
                let attention = Composite::Attention { scale: *scale, zero_nan: *zero_nan, band: None };
                let result = self.composite_shape(&attention, &[&[*q, k, v], bias].concat())?;
                [y, g].iter().try_for_each(|shape| self.same_but_for(shape, &result, None))?;
                Ok(packed_shape(&[q.to_vec(), k.to_vec(), v.to_vec()]))
            }
            (Composite::Softmax | Composite::Norm { .. }, [x @ [.., _]]) => Ok(x.to_vec()),
            _ => Err("the operands have too few axes, or their number is wrong".into()),
        }
    }

    fn recurrent_type(&mut self, recurrence: &Recurrence, types: &[TensorType]) -> Checked<TensorType> {
        let operands = recurrence.operands(types).ok_or("the number of operands is wrong")?;
        let TensorType { dtype: dtype @ (DType::F32 | DType::F64), shape } = operands.projected else {
            return Err("it takes f32 or f64".into());
        };
        let [time, batch, _, _, units] = &shape[..] else { return Err("the first operand needs five axes".into()) };
        check(units.known().is_some(), || "the number of units must be known".into())?;
        check(matches!(recurrence.directions.len(), 1 | 2), || "it has one direction or two".into())?;
        let directions = &Dim::from(recurrence.directions.len());
        let gates = &Dim::from(recurrence.cell.gates());
        let can_record = Recurrence { records_tape: false, ..recurrence.clone() }.has_gradient_op();
        check(can_record || !recurrence.records_tape, || "such a cell has no tape".into())?;
        let mut expect = |operand, dtype, shape: &[&Dim]| self.expect_type(operand, dtype, shape);
        expect(Some(operands.projected), *dtype, &[time, batch, directions, gates, units])?;
        expect(Some(operands.weights), *dtype, &[directions, gates, units, units])?;
        for state in operands.initial {
            expect(Some(state), *dtype, &[batch, directions, units])?;
        }
        expect(operands.candidate_bias, *dtype, &[directions, units])?;
        expect(operands.peepholes, *dtype, &[directions, &3.into(), units])?;
        expect(operands.mask, DType::I32, &[time, batch])?;
        Ok(TensorType::new(*dtype, packed_shape(&recurrence.result_shapes(shape))))
    }

    fn recurrent_gradient_type(&mut self, recurrence: &Recurrence, types: &[TensorType]) -> Checked<TensorType> {
        let operands = recurrence.gradient_operands(types).ok_or("the number of operands is wrong")?;
        let TensorType { dtype, shape } = operands.tape;
        let [time, batch, _, _, units] = &shape[..] else { return Err("the tape needs five axes".into()) };
        check(recurrence.has_gradient_op() && units.known().is_some(), || "it is not defined".into())?;
        let directions = &Dim::from(recurrence.directions.len());
        let mut expect = |operand, dtype, shape: &[&Dim]| self.expect_type(operand, dtype, shape);
        expect(Some(operands.tape), *dtype, &[time, batch, directions, &recurrence.cell.taped().into(), units])?;
        let width = units * recurrence.cell.gates();
        expect(Some(operands.transposed_weights), *dtype, &[directions, &Dim::ONE, &width, units])?;
        expect(Some(operands.of_outputs), *dtype, &[time, batch, directions, units])?;
        for of_state in operands.of_final {
            expect(Some(of_state), *dtype, &[batch, directions, units])?;
        }
        expect(operands.mask, DType::I32, &[time, batch])?;
        Ok(TensorType::new(*dtype, packed_shape(&recurrence.gradient_shapes(shape))))
    }

    fn expect_type(&mut self, operand: Option<&TensorType>, dtype: DType, shape: &[&Dim]) -> Checked<()> {
        let Some(operand) = operand else { return Ok(()) };
        check(operand.dtype == dtype, || format!("{operand} must be {dtype}"))?;
        self.same_but_for(&operand.shape, &shape.iter().copied().cloned().collect::<Vec<_>>(), None)
    }

    fn same_but_for(&mut self, a: &[Dim], b: &[Dim], free: Option<usize>) -> Checked<()> {
        let same = a.len() == b.len()
            && a.iter().zip(b).enumerate().all(|(axis, (a, b))| Some(axis) == free || self.assume_equal(a, b));
        check(same, || format!("the sizes {} and {} do not match", List(a), List(b)))
    }

    fn window_shape(&mut self, window: &Window, x: &[Dim], channels: &Dim) -> Checked<Vec<Dim>> {
        let rank = x.len() - 2;
        let lengths = [window.size.len(), window.strides.len(), window.dilations.len(), window.pads.len()];
        check(rank > 0 && lengths == [rank; 4], || format!("the window does not describe {rank} spatial axes"))?;
        let steps = || window.size.iter().chain(&window.strides).chain(&window.dilations);
        check(steps().all(|&step| step > 0), || "window sizes, strides and dilations must be positive".into())?;
        let small = element_count(&window.size).is_ok_and(|taps| taps <= MAX_WINDOW_TAPS)
            && steps().chain(window.pads.iter().flat_map(|(a, b)| [a, b])).all(|&step| step <= MAX_WINDOW_TAPS);
        check(small, || format!("the window is past the limit of {MAX_WINDOW_TAPS}"))?;
        for (axis, (before, after)) in window.pads.iter().enumerate() {
            let (span, room) = (window.span(axis), &x[axis + 1] + (before + after));
            check(self.assume_at_most(&span, &room), || {
                format!("the window spans {span}, and the padded input only {room}")
            })?;
        }
        let space = (0..rank).map(|axis| window.positions(axis, &x[axis + 1]));
        Ok([x[0].clone()].into_iter().chain(space).chain([channels.clone()]).collect())
    }
}

fn same_dtype(types: &[TensorType]) -> Checked<()> {
    check_dtype(types.iter().all(|x| x.dtype == types[0].dtype), || "the dtypes differ; cast one to the other".into())
}

fn check_reduction(op: ReduceOp, dtype: DType) -> Checked<()> {
    let defined = op.combiner().result(dtype).is_some() && (op != ReduceOp::Mean || dtype.is_float());
    check_dtype(defined, || format!("{op:?} is not defined for {dtype}"))
}

pub(crate) fn replaced(shape: &[Dim], axis: usize, dim: Dim) -> Vec<Dim> {
    let mut shape = shape.to_vec();
    shape[axis] = dim;
    shape
}
