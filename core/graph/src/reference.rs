//! The reference evaluator: slow, plain, and the definition of right.
//!
//! It shares no indexing or arithmetic with the tuned kernels. Reductions and composite ops are carried out in f64 and
//! rounded once.

use crate::{
    Array, Bytes, Composite, DType, Error, Graph, Identity, Node, Op, ReduceOp, Result, Scalar, Sizes, TensorType,
    Value, element_count, ensure_room,
};

/// In elements, and in passes over a graph's constants.
const FOLDED_WORK: u64 = 1 << 22;
const FOLDED_PASSES: u64 = 64;

/// Evaluates `graph`, taking the sizes of its symbols from the shapes of `inputs`.
pub fn evaluate(graph: &Graph, inputs: &[Array]) -> Result<Vec<Array>> {
    evaluate_within(graph, inputs, &mut { u64::MAX })
}

/// The one output of a graph that has no inputs, unless that takes far more work than reading its constants does. A few
/// nodes can ask for any amount.
pub fn fold(graph: &Graph) -> Result<Array> {
    Ok(evaluate_within(graph, &[], &mut folding_allowance(graph))?.remove(0))
}

/// [`fold`], as an [`Array::derived`] from the graph's constants. It is computed now only if that might fail.
pub fn fold_lazily(graph: Graph) -> Result<Array> {
    let mut sources = Vec::new();
    let mut structure = Vec::new();
    for (value, node) in graph.nodes() {
        let constant = graph.as_constant(value);
        sources.extend(constant.cloned());
        structure.push((constant.is_none().then_some(&node.op), &node.inputs, &node.ty));
    }
    let method = Identity::of(&("fold", structure, &graph.outputs));
    let work = graph.nodes().try_fold(0u64, |work, (_, node)| work.checked_add(certain_work(node)?));
    let cannot_fail = graph.guards().is_empty() && work.is_some_and(|work| work <= folding_allowance(&graph));

    let ty = graph.ty(graph.outputs[0]).clone();
    let make = move || Ok(fold(&graph)?.bytes().clone());
    let folded = Array::derived(ty.dtype, &ty.shape_at(&Sizes::new())?, sources, method, make)?;
    if !cannot_fail {
        folded.bytes().compute()?;
    }
    Ok(folded)
}

fn folding_allowance(graph: &Graph) -> u64 {
    FOLDED_WORK + FOLDED_PASSES * graph.constant_elements()
}

/// No less than evaluating the node takes, if nothing else can keep that from succeeding.
fn certain_work(node: &Node) -> Option<u64> {
    match &node.op {
        Op::Slice { start, .. } if start.known().is_some() => {}
        Op::Constant(_) | Op::Iota(_) | Op::Map(_) | Op::Concat { .. } => {}
        Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_) => {}
        _ => return None,
    }
    let count = element_count(&node.ty.known_shape()?).ok()?;
    (count as u64).checked_mul(1 + node.inputs.len() as u64 / 16)
}

/// `work` is the number of elements that may still be computed.
fn evaluate_within(graph: &Graph, inputs: &[Array], work: &mut u64) -> Result<Vec<Array>> {
    let mut sizes = Sizes::new();
    for (&input, array) in graph.inputs().iter().zip(inputs) {
        let named = graph.shape(input).iter().zip(array.shape());
        sizes.extend(named.filter_map(|(dim, &size)| Some((dim.as_symbol()?.clone(), size as i64))));
    }
    let fits = |(&input, array): (&Value, &Array)| {
        graph.dtype(input) == array.dtype()
            && graph.ty(input).shape_at(&sizes).is_ok_and(|shape| shape == array.shape())
    };
    if inputs.len() != graph.inputs().len()
        || !graph.inputs().iter().zip(inputs).all(fits)
        || !graph.guards().iter().all(|guard| guard.holds(&sizes))
    {
        return Err(Error::invalid("the inputs do not fit the graph"));
    }

    let mut uses = graph.use_counts();
    let mut results: Vec<Option<Array>> = vec![None; uses.len()];
    let result = |results: &[Option<Array>], value: &Value| results[value.index()].clone().expect("still in use");
    for (value, node) in graph.nodes() {
        if uses[value.index()] == 0 {
            continue;
        }
        let operands: Vec<Array> = node.inputs.iter().map(|input| result(&results, input)).collect();
        results[value.index()] = Some(match node.op {
            Op::Input(position) => inputs[position].clone(),
            _ => evaluate_op(&node.op, &operands, &node.ty, &sizes, work).map_err(|error| node.locate(error))?,
        });
        for input in &node.inputs {
            uses[input.index()] -= 1;
            results[input.index()].take_if(|_| uses[input.index()] == 0);
        }
    }
    Ok(graph.outputs.iter().map(|output| result(&results, output)).collect())
}

fn evaluate_op(op: &Op, operands: &[Array], ty: &TensorType, sizes: &Sizes, work: &mut u64) -> Result<Array> {
    let (dtype, shape) = (ty.dtype, ty.shape_at(sizes)?);
    let count = element_count(&shape)?;
    let each = match op {
        Op::Constant(_) | Op::Reshape(_) => 0,
        Op::Composite(Composite::MatMul) => 1 + operands[0].shape()[shape.len() - 1] / 16,
        _ => 1 + operands.len() / 16,
    };
    *work = work.checked_sub((count as u64).saturating_mul(each as u64)).ok_or_else(|| {
        Error::invalid(format!("working out a size or a setting takes more than {FOLDED_WORK} steps"))
            .with_help("export the model with that value as a constant")
    })?;
    ensure_room(count.saturating_mul(dtype.size() * each.min(1)))?;
    match op {
        Op::Input(_) => unreachable!("inputs are given, not computed"),
        Op::Constant(array) => array.bytes().compute().map(|()| array.clone()),
        Op::Size(dim) => Ok(Array::scalar(dtype, dim.value_at(sizes)?)),
        Op::Iota(_) => Array::from_scalars(dtype, &shape, (0..count as i64).map(Scalar::from)),
        Op::Map(op) => {
            let mut args = vec![Scalar::Int(0); operands.len()];
            let element = |index| {
                args.iter_mut().zip(operands).for_each(|(arg, operand)| *arg = operand.get(index));
                op.apply(dtype, &args)
            };
            Array::from_scalars(dtype, &shape, (0..count).map(element))
        }
        Op::Reduce { op, .. } => reduce(*op, &operands[0], &shape),
        Op::Scan(op) => {
            let (wide, mut running) = (widened(dtype), Scalar::Int(0));
            let step = |(index, x)| {
                let before = if index % shape[shape.len() - 1] == 0 { op.identity(wide) } else { running };
                running = op.combiner().apply(wide, &[before, x]);
                running
            };
            Array::from_scalars(dtype, &shape, operands[0].scalars().enumerate().map(step))
        }
        Op::Reshape(_) | Op::StopGradient | Op::InRange { .. } => operands[0].reshaped(&shape),
        Op::Call { .. } if op.is_mark() => Ok(operands[0].clone()),
        Op::Call { .. } => Err(Error::unsupported(format!("only a run can compute {op}"))),
        Op::Permute(order) => rearrange(operands, &shape, |at, from| {
            order.iter().zip(at).for_each(|(&axis, &position)| from[axis] = position);
            Some(0)
        }),
        Op::Broadcast(_) => rearrange(operands, &shape, |_, from| {
            from.iter_mut().zip(operands[0].shape()).for_each(|(position, size)| *position %= size);
            Some(0)
        }),
        Op::Slice { axis, start, step, .. } => {
            let start = start.value_at(sizes)?;
            rearrange(operands, &shape, |at, from| {
                from[*axis] = (start + at[*axis] as i64 * step) as usize;
                Some(0)
            })
        }
        Op::Concat { axis } => rearrange(operands, &shape, |_, from| {
            operands.iter().position(|part| {
                from[*axis].checked_sub(part.shape()[*axis]).map(|beyond| from[*axis] = beyond).is_none()
            })
        }),
        Op::Gather { axis } => rearrange(operands, &shape, |at, from| {
            let (index, len) = (operands[1].get(offset(&shape, at)).as_int(), operands[0].shape()[*axis] as i128);
            (-len..len).contains(&index).then(|| {
                from[*axis] = index.rem_euclid(len) as usize;
                0
            })
        }),
        Op::Update { axis, start } => {
            let start = start.size_at(sizes)?;
            rearrange(operands, &shape, |at, from| {
                let inside = at[*axis].checked_sub(start).filter(|&within| within < operands[1].shape()[*axis]);
                Some(inside.map(|within| from[*axis] = within).is_some().into())
            })
        }
        Op::Composite(Composite::Scatter { join }) => scatter(*join, operands),
        Op::Composite(Composite::TopK { descending, .. }) => top_k(&operands[0], *descending, &shape),
        Op::Composite(Composite::MatMul) if dtype.is_float() => matmul(&operands[0], &operands[1], &shape),
        Op::Composite(Composite::ScanLoop { scan, result }) => {
            let bound = sizes.iter().map(|(symbol, &size)| (symbol.clone(), size.into())).collect();
            let mut graph = Graph::new();
            let inputs: Vec<Value> = operands.iter().map(|operand| graph.input(operand.ty())).collect();
            graph.outputs = vec![graph.push_loop(&scan.substitute(&bound)?, &inputs)?[*result]];
            Ok(evaluate_within(&graph.unroll_loops()?, operands, work)?.remove(0))
        }
        Op::Composite(composite) => {
            let mut graph = Graph::new();
            let inputs: Vec<Value> = operands.iter().map(|operand| graph.input(operand.ty())).collect();
            let mixed = matches!(
                composite,
                Composite::Quantised { .. } | Composite::Integer { .. } | Composite::Dequantise(_) | Composite::Sample
            );
            let wide = inputs.iter().map(|&x| if mixed { Ok(x) } else { graph.cast(x, widened(dtype)) });
            let wide = wide.collect::<Result<Vec<_>>>()?;
            let mut composite = composite.clone();
            if let Composite::Attention { band: Some(band), .. }
            | Composite::AttentionGradient { band: Some(band), .. } = &mut composite
            {
                *band = band.at(sizes)?;
            }
            let result = graph.decompose(&composite, &wide)?;
            graph.outputs = vec![graph.cast(result, dtype)?];
            Ok(evaluate_within(&graph, operands, work)?.remove(0))
        }
    }
}

fn widened(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

fn offset(shape: &[usize], at: &[usize]) -> usize {
    shape.iter().zip(at).fold(0, |offset, (size, position)| offset * size + position)
}

fn for_each_position(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut at = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&at);
        for (position, &size) in at.iter_mut().zip(shape).rev() {
            *position = (*position + 1) % size;
            if *position > 0 {
                break;
            }
        }
    }
}

/// Copies one element to each position `at`. `locate` turns `from`, which starts as `at`, into the element's position
/// and returns the operand that holds it, or `None` for zero.
fn rearrange(
    operands: &[Array],
    shape: &[usize],
    mut locate: impl FnMut(&[usize], &mut [usize]) -> Option<usize>,
) -> Result<Array> {
    let size = operands[0].dtype().size();
    let (mut bytes, mut from) = (Vec::with_capacity(element_count(shape)? * size), vec![0; shape.len()]);
    for_each_position(shape, |at| {
        from.copy_from_slice(at);
        match locate(at, &mut from).map(|operand| &operands[operand]) {
            Some(source) => bytes.extend_from_slice(&source.bytes()[offset(source.shape(), &from) * size..][..size]),
            None => bytes.resize(bytes.len() + size, 0u8),
        }
    });
    Array::from_bytes(operands[0].dtype(), shape.to_vec(), Bytes::new(bytes))
}

fn reduce(op: ReduceOp, x: &Array, shape: &[usize]) -> Result<Array> {
    let wide = widened(x.dtype());
    let mut totals = vec![op.identity(wide); shape.iter().product()];
    let mut elements = x.scalars();
    for_each_position(x.shape(), |at| {
        let total =
            &mut totals[shape.iter().zip(at).fold(0, |offset, (size, position)| offset * size + position % size)];
        *total = op.combiner().apply(wide, &[*total, elements.next().expect("one element a position")]);
    });
    let folded = x.len() as f64 / totals.len() as f64;
    let finish = |total: Scalar| if op == ReduceOp::Mean { Scalar::Float(total.as_f64() / folded) } else { total };
    Array::from_scalars(x.dtype(), shape, totals.into_iter().map(finish))
}

fn scatter(join: Option<ReduceOp>, operands: &[Array]) -> Result<Array> {
    let [data, indices, updates] = operands else { unreachable!("the graph checked the operands") };
    let (mut values, len) = (data.scalars().collect::<Vec<_>>(), data.shape()[1] as i128);
    for_each_position(indices.shape(), |at| {
        let (index, update) = [indices, updates].map(|x| x.get(offset(indices.shape(), at))).into();
        if (-len..len).contains(&index.as_int()) {
            let value = &mut values[offset(data.shape(), &[at[0], index.as_int().rem_euclid(len) as usize, at[2]])];
            *value = join.map_or(update, |op| op.combiner().apply(widened(data.dtype()), &[*value, update]));
        }
    });
    Array::from_scalars(data.dtype(), data.shape(), values)
}

fn top_k(x: &Array, descending: bool, shape: &[usize]) -> Result<Array> {
    let (values, last) = (x.scalars().collect::<Vec<_>>(), shape.len() - 1);
    let rows = values.chunks(x.shape()[last].max(1)).flat_map(|row| {
        let mut order: Vec<usize> = (0..row.len()).collect();
        order.sort_by(|&a, &b| if descending { row[b].order(row[a]) } else { row[a].order(row[b]) });
        order.into_iter().take(shape[last]).map(|position| Scalar::from(position as i64))
    });
    Array::from_scalars(DType::I64, shape, rows)
}

fn matmul(a: &Array, b: &Array, shape: &[usize]) -> Result<Array> {
    let (m, n, k) = (shape[shape.len() - 2], shape[shape.len() - 1], a.shape()[shape.len() - 1]);
    let [left, right] = [a, b].map(|x| x.scalars().map(Scalar::as_f64).collect::<Vec<_>>());
    let mut sums = vec![0.0; shape.iter().product()];
    for (row, sums) in sums.chunks_exact_mut(n.max(1)).enumerate() {
        for inner in 0..k {
            let (x, ys) = (left[row * k + inner], &right[(row / m * k + inner) * n..]);
            sums.iter_mut().zip(ys).for_each(|(sum, y)| *sum += x * y);
        }
    }
    Array::from_scalars(a.dtype(), shape, sums.into_iter().map(Scalar::Float))
}
