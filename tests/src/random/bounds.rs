//! Evaluates a graph with the reference, and carries a [`Ball`] along with each element.

use tensorweft_graph::{Array, Composite, DType, Dim, Graph, Op, ReduceOp, Result, Sizes, Value, reference};

use super::ball::{Ball, Terms, of_dot, of_map, underflow};

/// What the reference gives for one value.
#[derive(Clone)]
pub struct Bounded {
    pub values: Array,
    /// Each element's [`Ball::origin`]. An op that only moves elements is run on these too.
    origins: Array,
}

pub struct Bounds {
    /// By origin.
    radii: Vec<f64>,
}

/// The size of each symbol.
pub fn sizes(graph: &Graph, inputs: &[Array]) -> Sizes {
    let axes =
        graph.inputs().iter().zip(inputs).flat_map(|(&input, array)| graph.shape(input).iter().zip(array.shape()));
    axes.filter_map(|(dim, &size)| Some((dim.as_symbol()?.clone(), size as i64))).collect()
}

/// `op` without symbols.
pub fn at_sizes(op: &Op, sizes: &Sizes) -> Op {
    let mut op = op.clone();
    let dims: Vec<&mut Dim> = match &mut op {
        Op::Size(dim) | Op::Iota(dim) | Op::Update { start: dim, .. } => vec![dim],
        Op::Composite(Composite::TopK { count, .. }) => vec![count],
        Op::Reshape(shape) | Op::Broadcast(shape) => shape.iter_mut().collect(),
        Op::Slice { start, len, .. } => vec![start, len],
        _ => Vec::new(),
    };
    dims.into_iter().for_each(|dim| *dim = dim.eval(sizes).expect("the inputs bind every symbol").into());
    op
}

fn graph_of(operands: &[Array], build: impl FnOnce(&mut Graph, &[Value]) -> Result<Value>) -> Result<Graph> {
    let mut graph = Graph::new();
    let inputs: Vec<Value> = operands.iter().map(|operand| graph.input(operand.ty())).collect();
    graph.outputs = vec![build(&mut graph, &inputs)?];
    Ok(graph)
}

fn apply(op: &Op, operands: &[Array]) -> Result<Array> {
    let graph = graph_of(operands, |graph, inputs| graph.push(op.clone(), inputs))?;
    Ok(reference::evaluate(&graph, operands)?.remove(0))
}

impl Bounds {
    /// The outputs of `graph`.
    pub fn of(graph: &Graph, inputs: &[Array]) -> Result<(Self, Vec<Bounded>)> {
        let mut bounds = Self { radii: vec![0.0] };
        let given = inputs.iter().map(|input| bounds.keep(input.clone(), |_, value| Ball::exact(value)));
        let given = given.collect::<Result<Vec<_>>>()?;
        let outputs = bounds.run(graph, &given, &sizes(graph, inputs), None)?;
        Ok((bounds, outputs))
    }

    pub fn balls(&self, x: &Bounded) -> Vec<Ball> {
        let ball = |(value, &origin): (tensorweft_graph::Scalar, &u32)| Ball {
            value: value.as_f64(),
            radius: self.radii[origin as usize],
            origin,
        };
        x.values.scalars().zip(x.origins.raw::<u32>().iter()).map(ball).collect()
    }

    /// `ball` gets each element's position and value.
    fn keep(&mut self, values: Array, mut ball: impl FnMut(usize, f64) -> Ball) -> Result<Bounded> {
        let flushed =
            if values.dtype().is_float() && values.dtype() != DType::F16 { underflow(values.dtype()) } else { 0.0 };
        let origins = values.scalars().enumerate().map(|(at, value)| {
            let mut ball = ball(at, value.as_f64());
            if ball.is_exact() && ball.value != 0.0 && ball.value.abs() < flushed {
                ball.radius = flushed;
            }
            if ball.origin != 0 || ball.is_exact() {
                return ball.origin;
            }
            self.radii.push(ball.radius);
            self.radii.len() as u32 - 1
        });
        Ok(Bounded { origins: Array::from_vec(origins.collect(), values.shape())?, values })
    }

    /// `within` is the dtype of the composite op of which `graph` is the decomposition.
    fn run(&mut self, graph: &Graph, inputs: &[Bounded], sizes: &Sizes, within: Option<DType>) -> Result<Vec<Bounded>> {
        let (uses, mut results) = (graph.use_counts(), Vec::new());
        let all = |results: &[Option<Bounded>], values: &[Value]| -> Vec<Bounded> {
            values.iter().map(|value| results[value.index()].clone().expect("it is in use")).collect()
        };
        for (value, node) in graph.nodes() {
            results.push(match &node.op {
                _ if uses[value.index()] == 0 => None,
                Op::Input(position) => Some(inputs[*position].clone()),
                op => Some(self.op(&at_sizes(op, sizes), &all(&results, &node.inputs), within)?),
            });
        }
        Ok(all(&results, &graph.outputs))
    }

    fn op(&mut self, op: &Op, x: &[Bounded], within: Option<DType>) -> Result<Bounded> {
        let arrays: Vec<Array> = x.iter().map(|operand| operand.values.clone()).collect();
        let values = apply(op, &arrays)?;
        if op.is_view() || matches!(op, Op::Concat { .. } | Op::Update { .. } | Op::StopGradient) {
            let origins: Vec<Array> = x.iter().map(|operand| operand.origins.clone()).collect();
            return Ok(Bounded { values, origins: apply(op, &origins)? });
        }
        let (dtype, shape) = (values.dtype(), values.shape().to_vec());
        let balls: Vec<Vec<Ball>> = x.iter().map(|operand| self.balls(operand)).collect();
        let last = |array: &Array| array.shape()[array.shape().len() - 1];
        match op {
            _ if x.is_empty() || values.is_empty() => self.keep(values, |_, y| Ball::exact(y)),
            Op::Map(op) => self.keep(values, |at, y| {
                let operands = [0, 1, 2].map(|operand| balls[operand.min(x.len() - 1)][at]);
                of_map(*op, [arrays[x.len() - 1].dtype(), dtype], &operands[..x.len()], y)
            }),
            Op::Gather { .. } => {
                let origins = apply(op, &[x[0].origins.clone(), arrays[1].clone()])?;
                let moved = self.balls(&Bounded { values: values.clone(), origins });
                self.keep(values, |at, y| if balls[1][at].is_exact() { moved[at] } else { Ball::unknown(y) })
            }
            Op::Reduce { op, .. } => {
                let places = Array::from_vec((0..values.len() as u32).collect(), &shape)?;
                let places = apply(&Op::Broadcast(arrays[0].ty().shape), &[places])?;
                let mut terms = vec![Terms::new(*op); values.len()];
                places.raw::<u32>().iter().zip(&balls[0]).for_each(|(&place, &term)| terms[place as usize].add(term));
                self.keep(values, |at, y| terms[at].result(dtype, y))
            }
            Op::Scan(op) => {
                let mut terms = Terms::new(*op);
                self.keep(values, |at, y| {
                    if at % last(&arrays[0]) == 0 {
                        terms = Terms::new(*op);
                    }
                    terms.add(balls[0][at]);
                    terms.result(dtype, y)
                })
            }
            Op::Composite(Composite::MatMul) => {
                let (m, k, n) = (shape[shape.len() - 2], last(&arrays[0]), last(&values));
                let (a, b) = (&balls[0], &balls[1]);
                self.keep(values, |at, y| {
                    let (row, column) = (at / n * k, at / n / m * k * n + at % n);
                    of_dot((0..k).map(|inner| (a[row + inner], b[column + inner * n])), dtype, y)
                })
            }
            Op::Composite(Composite::TopK { .. }) => {
                let is_decided = |row: &[Ball]| row.iter().all(|a| row.iter().all(|b| a.is_comparable(*b)));
                let decided: Vec<_> = balls[0].chunks(last(&arrays[0])).map(is_decided).collect();
                let count = last(&values);
                self.keep(values, |at, y| if decided[at / count] { Ball::exact(y) } else { Ball::unknown(y) })
            }
            Op::Composite(Composite::Scatter { join }) => self.scatter(*join, &arrays[1], &balls, values),
            Op::Composite(composite) => {
                let graph = graph_of(&arrays, |graph, inputs| graph.decompose(composite, inputs))?;
                let decomposed = self.run(&graph, x, &Sizes::new(), Some(dtype))?;
                let decomposed = self.balls(&decomposed[0]);
                // Attention on matrix instructions rounds its weights to the dtype of its values.
                let rounding = within.filter(|_| *composite == Composite::Softmax).unwrap_or(dtype);
                self.keep(values, |at, y| match decomposed[at] {
                    ball if !dtype.is_float()
                        || !y.is_finite()
                        || matches!(composite, Composite::Pool { .. }) && ball.value == y =>
                    {
                        let agrees = ball.value == y || (ball.value.is_nan() && y.is_nan());
                        if agrees { ball } else { Ball::unknown(y) }
                    }
                    ball => Ball::rounded(y, ball.radius + (ball.value - y).abs(), rounding),
                })
            }
            _ => unreachable!("{op} is a leaf or moves elements"),
        }
    }

    fn scatter(&mut self, join: Option<ReduceOp>, indices: &Array, x: &[Vec<Ball>], values: Array) -> Result<Bounded> {
        let (dtype, len, inner, count) = (values.dtype(), values.shape()[1], values.shape()[2], indices.shape()[1]);
        self.keep(values, |at, y| {
            let (mut latest, mut terms) = (x[0][at], join.map(Terms::new));
            terms.iter_mut().for_each(|terms| terms.add(latest));
            let place = (at / inner % len) as f64;
            for update in (0..count).map(|update| (at / inner / len * count + update) * inner + at % inner) {
                let index = x[1][update];
                if index.is_unknown() {
                    return Ball::unknown(y);
                }
                if index.value == place || index.value == place - len as f64 {
                    latest = x[2][update];
                    terms.iter_mut().for_each(|terms| terms.add(latest));
                }
            }
            terms.map_or(latest, |terms| terms.result(dtype, y))
        })
    }
}
