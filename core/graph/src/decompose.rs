//! What each composite op means, in simpler ops. This is the composite op's test oracle and its fallback.

use crate::MapOp::{Add, Div, Exp, Mul, Sqrt, Sub};
use crate::formula::{add, is_nan, less, select};
use crate::gradient::Scoring;
use crate::{
    Activations, Composite, DType, Dim, Error, Graph, MASKED, NormKind, Op, PoolOp, ReduceOp, Result, Scalar, Value,
    Window, element_count,
};

/// Each is a few nodes of its own.
const MAX_WRITTEN_TAPS: usize = 1 << 12;

impl Composite {
    /// Whether it is the gradient of a filter that has a group for each channel of both `operands`.
    pub fn is_depthwise_gradient(&self, operands: &[&crate::TensorType]) -> bool {
        let Self::FilterGradient { groups: groups @ 2.., .. } = self else { return false };
        operands.iter().all(|ty| ty.shape.last().is_some_and(|channels| *channels == *groups as i64))
    }
}

impl Graph {
    /// Builds `composite` over `operands`, which must fit it, from primitives and simpler composite ops.
    pub fn decompose(&mut self, composite: &Composite, operands: &[Value]) -> Result<Value> {
        if let Composite::ScanLoop { scan, result } = composite {
            return Ok(self.unroll_loop(scan, operands, &mut Default::default())?[*result]);
        }
        let dtype = self.dtype(operands[0]);
        match (composite, operands) {
            (Composite::Scatter { join }, &[data, indices, updates]) => {
                return self.scatter_by_search([data, indices, updates], *join);
            }
            (Composite::Recurrent(recurrence), _) => {
                return self.unrolled(operands, &|graph, x| graph.recurrent_as_loops(recurrence, x));
            }
            (Composite::RecurrentGradient(recurrence), _) => {
                return self.unrolled(operands, &|graph, x| graph.recurrent_gradient_as_loops(recurrence, x));
            }
            (Composite::Dequantise(format), &[rows]) => return self.blocks_by_fields(rows, *format),
            (Composite::Sample, &[logits, settings]) => return self.sample_by_sorting(logits, settings),
            (Composite::TopK { count, descending: true }, &[x]) if *count == 1 => return self.arg_max_by_search(x),
            (Composite::Sort { descending }, &[x]) => {
                let axis = self.rank(x) - 1;
                let positions = self.top_k_along(x, axis, self.shape(x)[axis].clone(), *descending)?;
                return self.push(Op::Gather { axis }, &[x, positions]);
            }
            (Composite::FilterGradient { window, split_k: 1, .. }, &[x, gradient])
                if composite.is_depthwise_gradient(&[self.ty(x), self.ty(gradient)]) =>
            {
                return self.depthwise_gradient_by_taps([x, gradient], window);
            }
            (Composite::TopK { .. }, _) => return Err(Error::unsupported("a top-k needs a kernel of its own")),
            (Composite::Quantised { activations: Activations::Uint8ByTensor, .. }, &[x, quants, zeros, scales]) => {
                return self.dynamic_quantised_matmul([x, quants, zeros, scales]);
            }
            (Composite::Quantised { gemm, format, .. }, &[x, quants, zeros, scales]) => {
                let weights = self.dequantised(gemm, [quants, zeros, scales], *format)?;
                let wide = self.cast(x, DType::F32)?;
                let result = self.push(Op::Composite((**gemm).clone()), &[wide, weights])?;
                return self.cast(result, dtype);
            }
            (Composite::Integer { gemm }, &[x, quants, zeros, zero]) => {
                return self.integer_by_split_k(gemm, [x, quants, zeros, zero]);
            }
            _ => {}
        }
        let wide = operands.iter().map(|&x| self.cast(x, dtype.accumulator())).collect::<Result<Vec<_>>>()?;
        let x = wide[0];
        let last = self.rank(x) - 1;
        let result = match composite {
            Composite::MatMul => {
                let (a, b) = (self.unsqueeze(x, last + 1)?, self.unsqueeze(wide[1], last - 1)?);
                let products = self.map(Mul, &[a, b])?;
                let sums = self.reduce(ReduceOp::Sum, products, &[last])?;
                self.squeeze(sums, &[last])?
            }
            Composite::Conv { window, groups } => self.conv_as_matmul(x, wide[1], window, *groups)?,
            Composite::Pool { op, window } => {
                let patches = self.patches(x, window, op.reduction().identity(self.dtype(x)))?;
                let pooled = self.reduce(op.reduction(), patches, &[last])?;
                self.squeeze(pooled, &[last])?
            }
            Composite::FilterGradient { window, groups, split_k } => {
                self.filter_gradient_as_matmul([x, wide[1]], window, *groups, *split_k)?
            }
            Composite::PoolGradient { op, window } => self.pool_gradient_as_scatter([x, wide[1]], *op, window)?,
            Composite::Attention { scale, zero_nan, band } => {
                let bias = self.whole_bias([x, wide[1]], wide.get(3).copied(), band.as_ref())?;
                let weights = self.attention_weights([x, wide[1]], bias, scale.0, *zero_nan)?;
                self.matmul(weights, wide[2])?
            }
            Composite::AttentionGradient { scale, zero_nan, band } => {
                let scoring = Scoring { scale: *scale, zero_nan: *zero_nan, band: band.as_ref() };
                let gradients = self.attention_gradients(scoring, &wide)?;
                self.pack_results(&gradients[..3])?
            }
            Composite::Softmax => {
                let peak = self.reduce(ReduceOp::Max, x, &[last])?;
                let shifted = self.map(Sub, &[x, peak])?;
                let powers = self.map(Exp, &[shifted])?;
                let total = self.reduce(ReduceOp::Sum, powers, &[last])?;
                self.map(Div, &[powers, total])?
            }
            Composite::Norm { kind, epsilon } => {
                let mut centred = x;
                if *kind == NormKind::Layer {
                    let mean = self.reduce(ReduceOp::Mean, x, &[last])?;
                    centred = self.map(Sub, &[x, mean])?;
                }
                let squares = self.map(Mul, &[centred, centred])?;
                let variance = self.reduce(ReduceOp::Mean, squares, &[last])?;
                let variance = self.map_scalar(Add, variance, epsilon.0)?;
                let deviation = self.map(Sqrt, &[variance])?;
                self.map(Div, &[centred, deviation])?
            }
            _ => unreachable!("{composite:?} does not take these operands"),
        };
        self.cast(result, dtype)
    }

    /// The rows of attention's softmax, under a [`Graph::whole_bias`], in f32 at least.
    pub(crate) fn attention_weights(
        &mut self,
        [q, k]: [Value; 2],
        bias: Option<Value>,
        scale: f32,
        zero_nan: bool,
    ) -> Result<Value> {
        let (keys, wide) = (self.transpose(k)?, self.dtype(q).accumulator());
        let scores = self.matmul(q, keys).and_then(|scores| self.cast(scores, wide))?;
        let mut scores = self.map_scalar(Mul, scores, scale)?;
        if let Some(bias) = bias {
            scores = self.formula(select(less(f64::from(MASKED), bias), add(scores, bias), bias))?;
        }
        let weights = self.softmax(scores, self.rank(scores) - 1)?;
        if zero_nan { self.formula(select(is_nan(weights), 0.0, weights)) } else { Ok(weights) }
    }

    /// What the window sees at each position of `x[n, space.., c]`, as `[n, positions.., taps, c]`.
    pub fn patches(&mut self, x: Value, window: &Window, fill: Scalar) -> Result<Value> {
        let taps = self.taps(x, window, fill)?.into_iter().map(|seen| self.unsqueeze(seen, window.size.len() + 1));
        let taps = taps.collect::<Result<Vec<_>>>()?;
        self.concat(&taps, window.size.len() + 1)
    }

    /// The same as one `[n, positions.., c]` for each tap.
    pub(crate) fn taps(&mut self, x: Value, window: &Window, fill: Scalar) -> Result<Vec<Value>> {
        if element_count(&window.size)? > MAX_WRITTEN_TAPS {
            let what = format!("a window of {:?} has no kernel here, and is past {MAX_WRITTEN_TAPS} taps", window.size);
            return Err(
                Error::unsupported(what).with_help("use a smaller window, or f32 without the positions of maxima")
            );
        }
        let fill = self.scalar(self.dtype(x), fill);
        let mut padded = x;
        for (axis, &(before, after)) in window.pads.iter().enumerate() {
            padded = self.pad(padded, axis + 1, before.into(), after.into(), fill)?;
        }
        let mut taps = Vec::new();
        for tap in window.taps() {
            let mut seen = padded;
            for (axis, at) in tap.into_iter().enumerate() {
                let (start, len) = (at * window.dilations[axis], window.positions(axis, &self.shape(x)[axis + 1]));
                seen = self.slice(seen, axis + 1, start.into(), window.strides[axis] as i64, len)?;
            }
            taps.push(seen);
        }
        Ok(taps)
    }

    /// A depthwise filter has no channels to make a GEMM of: each tap is one fused reduction.
    fn depthwise_gradient_by_taps(&mut self, [x, gradient]: [Value; 2], window: &Window) -> Result<Value> {
        let last = self.rank(x) - 1;
        let dtype = self.dtype(x);
        let channels = self.shape(x)[last].clone();
        let mut taps = Vec::new();
        for seen in self.taps(x, window, 0.into())? {
            let factors = [self.cast(gradient, dtype.accumulator())?, self.cast(seen, dtype.accumulator())?];
            let terms = self.map(Mul, &factors)?;
            let sums = self.reduce(ReduceOp::Sum, terms, &(0..last).collect::<Vec<_>>())?;
            taps.push(self.reshape(sums, &[channels.clone(), Dim::ONE])?);
        }
        let sums = self.concat(&taps, 1).and_then(|sums| self.cast(sums, dtype))?;
        self.reshape(sums, &[vec![Dim::ONE, channels], crate::dims(&window.size), vec![Dim::ONE]].concat())
    }

    fn filter_gradient_as_matmul(
        &mut self,
        [x, gradient]: [Value; 2],
        window: &Window,
        groups: usize,
        split_k: usize,
    ) -> Result<Value> {
        let (patches, shape) = (self.patches(x, window, 0.into())?, self.shape(gradient).to_vec());
        let (filters, positions) = shape.split_last().expect("it has a channel axis");
        let split_k: Dim = split_k.into();
        let groups: Dim = groups.into();
        let taps: Dim = window.size.iter().copied().product();
        let rows = positions.iter().product::<Dim>().div_floor(&split_k);
        let group_channels = self.shape(x)[positions.len()].div_floor(&groups);
        let a = self.reshape(gradient, &[split_k.clone(), rows.clone(), groups.clone(), filters.div_floor(&groups)])?;
        let a = self.move_axis(a, 1, 3)?;
        let b = self
            .reshape(patches, &[split_k.clone(), rows.clone(), taps.clone(), groups.clone(), group_channels.clone()])?;
        let b = self.move_axis(b, 3, 1)?;
        let b = self.reshape(b, &[split_k.clone(), groups, rows, taps * &group_channels])?;
        let sums = self.matmul(a, b)?;
        self.reshape(sums, &[vec![split_k, filters.clone()], crate::dims(&window.size), vec![group_channels]].concat())
    }

    fn pool_gradient_as_scatter(&mut self, [x, gradient]: [Value; 2], op: PoolOp, window: &Window) -> Result<Value> {
        let (shape, tap_axis) = (self.shape(x).to_vec(), self.rank(x) - 1);
        let pixels: Dim = shape[1..tap_axis].iter().product();
        // Pixels are numbered from 1 here, so that padding is 0.
        let numbers = self.push(Op::Iota(pixels.clone()), &[]).and_then(|numbers| self.map_scalar(Add, numbers, 1))?;
        let numbers = self.reshape(numbers, &[&[Dim::ONE], &shape[1..tap_axis], &[Dim::ONE]].concat())?;
        let mut places = self.broadcast(numbers, &shape).and_then(|numbers| self.patches(numbers, window, 0.into()))?;
        if op == PoolOp::Max {
            let seen = self.patches(x, window, f64::NEG_INFINITY.into())?;
            let best = self.arg_extreme(ReduceOp::Max, seen, tap_axis, false)?;
            places = self.push(Op::Gather { axis: tap_axis }, &[places, best])?;
        }
        let shares = self
            .unsqueeze(gradient, tap_axis)
            .and_then(|shares| self.broadcast(shares, &Vec::from(self.shape(places))))?;
        let lines = |len: Dim| [shape[0].clone(), len, shape[tap_axis].clone()];
        let listed = lines(self.shape(places)[1..=tap_axis].iter().product());
        let operands = [
            self.full(self.dtype(x), 0, &lines(&pixels + 1))?,
            self.reshape(places, &listed)?,
            self.reshape(shares, &listed)?,
        ];
        let sums = self.scatter(operands, 1, Some(ReduceOp::Sum))?;
        self.slice(sums, 1, Dim::ONE, 1, pixels).and_then(|sums| self.reshape(sums, &shape))
    }

    fn conv_as_matmul(&mut self, x: Value, w: Value, window: &Window, groups: usize) -> Result<Value> {
        let patches = self.patches(x, window, 0.into())?;
        let outer = self.shape(patches)[..=window.size.len()].to_vec();
        let filters = self.shape(w)[0].clone();
        let group_channels = self.shape(w)[self.rank(w) - 1].clone();
        let (rows, taps, groups): (Dim, Dim, Dim) =
            (outer.iter().product(), window.size.iter().copied().product(), groups.into());

        let a = self.reshape(patches, &[rows.clone(), taps.clone(), groups.clone(), group_channels.clone()])?;
        let a = self.move_axis(a, 2, 0)?;
        let a = self.reshape(a, &[groups.clone(), rows, &taps * &group_channels])?;
        let b = self.reshape(w, &[groups.clone(), filters.div_floor(&groups), taps * group_channels])?;
        let b = self.transpose(b)?;
        let gemm = self.matmul(a, b)?;
        let gemm = self.move_axis(gemm, 0, 1)?;
        self.reshape(gemm, &[outer, vec![filters]].concat())
    }
}
