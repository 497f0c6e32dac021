//! Everyday operations, with NumPy's broadcasting, composed from primitives and composite ops.
//! Importers, passes and the `Tensor` API all build through these.

use crate::infer::replaced;
use crate::{
    Array, BandMask, Composite, DType, Dim, Error, Graph, List, MapOp, Misuse, NormKind, Op, PoolOp, Real, ReduceOp,
    Result, Scalar, Value, Window, inverse_permutation,
};

impl Graph {
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Value {
        self.constant(Array::scalar(dtype, value))
    }

    pub fn full(&mut self, dtype: DType, value: impl Into<Scalar>, shape: &[Dim]) -> Result<Value> {
        let scalar = self.scalar(dtype, value);
        self.broadcast(scalar, shape)
    }

    pub fn zeros_like(&mut self, x: Value) -> Result<Value> {
        self.full(self.dtype(x), 0, &Vec::from(self.shape(x)))
    }

    /// Resolves an axis of `x` that may count from the end.
    pub fn axis(&self, x: Value, axis: i64) -> Result<usize> {
        let rank = self.rank(x) as i64;
        let resolved = if axis < 0 { axis + rank } else { axis };
        match (0..rank).contains(&resolved) {
            true => Ok(resolved as usize),
            false => Err(self.no_axis(x, axis)),
        }
    }

    fn no_axis(&self, x: Value, axis: i64) -> Error {
        Error::misused(Misuse::Axis, format!("{} has no axis {axis}", self.ty(x)))
    }

    pub fn reshape(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        if self.shape(x) == shape { Ok(x) } else { self.push(Op::Reshape(shape.to_vec()), &[x]) }
    }

    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        if order.iter().copied().eq(0..self.rank(x)) { Ok(x) } else { self.push(Op::Permute(order.to_vec()), &[x]) }
    }

    /// Swaps the last two axes.
    pub fn transpose(&mut self, x: Value) -> Result<Value> {
        self.move_axis(x, self.axis(x, -2)?, self.axis(x, -1)?)
    }

    /// Moves axis `from` to position `to`, keeping the order of the others.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.axis(x, from.max(to) as i64)?;
        let mut order: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(x, &order)
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let (before, after) = self.shape(x).split_at_checked(axis).ok_or_else(|| self.no_axis(x, axis as i64))?;
        self.reshape(x, &[before, &[Dim::ONE], after].concat())
    }

    /// Removes `axes`, which have size 1.
    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let kept = self.shape(x).iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(x, &kept.map(|(_, dim)| dim.clone()).collect::<Vec<_>>())
    }

    /// Stretches `x` to `shape`, adding leading axes as needed.
    pub fn broadcast(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        let missing = shape.len().saturating_sub(self.rank(x));
        let x = self.reshape(x, &[&vec![Dim::ONE; missing], self.shape(x)].concat())?;
        if self.shape(x) == shape { Ok(x) } else { self.push(Op::Broadcast(shape.to_vec()), &[x]) }
    }

    /// The shape that `a` and `b` broadcast to. A symbolic dim is taken to equal its partner rather than to be 1.
    pub fn broadcast_shape(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = long.to_vec();
        for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *dim == 1 {
                *dim = other.clone();
            } else if *other != 1 {
                if !self.assume_equal(dim, other) {
                    return Err(Error::invalid(format!("shapes {} and {} do not broadcast", List(a), List(b))));
                }
                *dim = other.min(dim).clone();
            }
        }
        Ok(shape)
    }

    /// An elementwise op over operands that broadcast together.
    pub fn map(&mut self, op: MapOp, operands: &[Value]) -> Result<Value> {
        let mut shape = Vec::new();
        for &operand in operands {
            let other = self.shape(operand).to_vec();
            shape = self
                .broadcast_shape(&shape, &other)
                .map_err(|error| error.at(self.described(&Op::Map(op).name(), operands)))?;
        }
        let operands = operands.iter().map(|&x| self.broadcast(x, &shape)).collect::<Result<Vec<_>>>()?;
        self.push(Op::Map(op), &operands)
    }

    /// An op with its operands' types, for messages.
    pub fn described(&self, op: &str, operands: &[Value]) -> String {
        format!("{op} of {}", operands.iter().map(|&x| self.ty(x).to_string()).collect::<Vec<_>>().join(" and "))
    }

    /// `op(x, scalar)`, with the scalar in the dtype of `x`.
    pub fn map_scalar(&mut self, op: MapOp, x: Value, scalar: impl Into<Scalar>) -> Result<Value> {
        let scalar = self.scalar(self.dtype(x), scalar);
        self.map(op, &[x, scalar])
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        match self.dtype(x) {
            from if from == dtype => Ok(x),
            _ if dtype.is_storage() => self.pack(x, dtype, Default::default()),
            from if from.is_storage() => self.unpack(x).and_then(|x| self.cast(x, dtype)),
            _ => self.push(Op::Map(MapOp::Cast(dtype)), &[x]),
        }
    }

    /// Folds `axes`, given in any order, and keeps them with size 1.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        if axes.is_empty() { Ok(x) } else { self.push(Op::Reduce { op, axes }, &[x]) }
    }

    /// The i64 position of the first (or `last`) extreme along `axis`, which stays with size 1. NaN is an extreme.
    pub fn arg_extreme(&mut self, extreme: ReduceOp, x: Value, axis: usize, last: bool) -> Result<Value> {
        let len = self.shape(x)[self.axis(x, axis as i64)?].clone();
        if !self.assume_at_most(&Dim::ONE, &len) {
            return Err(Error::invalid(format!("axis {axis} of {} is empty, so it has no extreme", self.ty(x))));
        }
        let mut keys = if self.dtype(x) == DType::Bool { self.cast(x, DType::U8)? } else { x };
        if extreme == ReduceOp::Min {
            // Either reverses the order without overflow, and NaN stays the greatest.
            keys = self.map(if self.dtype(keys).is_float() { MapOp::Neg } else { MapOp::Not }, &[keys])?;
        }
        if !last {
            return self.top_k_along(keys, axis, Dim::ONE, true);
        }
        let flipped = self.flip(keys, axis)?;
        let from_end = self.top_k_along(flipped, axis, Dim::ONE, true)?;
        let end = self.push(Op::Size(len - 1), &[])?;
        self.map(MapOp::Sub, &[end, from_end])
    }

    /// The positions along one axis of `x`, shaped to broadcast against it.
    pub fn iota_along(&mut self, x: Value, axis: usize) -> Result<Value> {
        let len = self.shape(x)[self.axis(x, axis as i64)?].clone();
        let iota = self.push(Op::Iota(len.clone()), &[])?;
        self.reshape(iota, &replaced(&vec![Dim::ONE; self.rank(x)], axis, len))
    }

    pub fn scan(&mut self, op: ReduceOp, x: Value, axis: usize) -> Result<Value> {
        self.along(Op::Scan(op), x, axis)
    }

    pub fn softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.along(Op::Composite(Composite::Softmax), x, axis)
    }

    /// Applies an op of the last axis to another axis.
    fn along(&mut self, op: Op, x: Value, axis: usize) -> Result<Value> {
        let last = self.axis(x, -1)?;
        let moved = self.move_axis(x, axis, last)?;
        let result = self.push(op, &[moved])?;
        self.move_axis(result, last, axis)
    }

    /// Normalises over the axes from `first_axis` on, taken together.
    pub fn norm(&mut self, kind: NormKind, x: Value, first_axis: usize, epsilon: f32) -> Result<Value> {
        let shape = self.shape(x).to_vec();
        let (outer, inner) = shape.split_at(self.axis(x, first_axis as i64)?);
        let rows = self.reshape(x, &[outer, &[inner.iter().product()]].concat())?;
        let normal = self.push(Op::Composite(Composite::Norm { kind, epsilon: Real(epsilon) }), &[rows])?;
        self.reshape(normal, &shape)
    }

    pub fn slice(&mut self, x: Value, axis: usize, start: Dim, step: i64, len: Dim) -> Result<Value> {
        let whole = start == 0 && step == 1 && self.shape(x).get(axis) == Some(&len);
        if whole { Ok(x) } else { self.push(Op::Slice { axis, start, step, len }, &[x]) }
    }

    /// `x` at one position of an axis, which goes.
    pub fn entry(&mut self, x: Value, axis: usize, position: usize) -> Result<Value> {
        let part = self.slice(x, axis, position.into(), 1, Dim::ONE)?;
        self.squeeze(part, &[axis])
    }

    /// Joins `entries` along a new axis.
    pub fn stack(&mut self, entries: &[Value], axis: usize) -> Result<Value> {
        let parts = entries.iter().map(|&entry| self.unsqueeze(entry, axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// Reverses one axis.
    pub fn flip(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.shape(x)[self.axis(x, axis as i64)?].clone();
        if size == 0 || size == 1 { Ok(x) } else { self.slice(x, axis, &size - 1, -1, size) }
    }

    /// Puts `step - 1` zeros between neighbours along an axis that is not empty.
    pub fn spread(&mut self, x: Value, axis: usize, step: usize) -> Result<Value> {
        let (shape, zero) = (self.shape(x).to_vec(), self.scalar(self.dtype(x), 0));
        let spaced = self.unsqueeze(x, axis + 1)?;
        let spaced = self.pad(spaced, axis + 1, Dim::ZERO, (step - 1).into(), zero)?;
        let spaced = self.reshape(spaced, &replaced(&shape, axis, &shape[axis] * step))?;
        self.slice(spaced, axis, Dim::ZERO, 1, (&shape[axis] - 1) * step + 1)
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        match parts {
            &[only] if axis < self.rank(only) => Ok(only),
            _ => self.push(Op::Concat { axis }, parts),
        }
    }

    /// Extends one axis at both ends with the scalar `fill`.
    pub fn pad(&mut self, x: Value, axis: usize, before: Dim, after: Dim, fill: Value) -> Result<Value> {
        self.axis(x, axis as i64)?;
        let mut border = |len: Dim| (len != 0).then(|| self.broadcast(fill, &replaced(self.shape(x), axis, len)));
        let parts = [border(before), Some(Ok(x)), border(after)].into_iter().flatten().collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// `indices`, which a run checks against `axis` of `data`. They may count from the end.
    pub fn in_range(&mut self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        let len = self.shape(data)[self.axis(data, axis as i64)?].clone();
        self.push(Op::InRange { len, from_end: true }, &[indices])
    }

    /// Replaces `axis` of `data` with the axes of `indices`, as NumPy's `take` does.
    pub fn take(&mut self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        self.axis(data, axis as i64)?;
        let (shape, count) = (self.shape(data).to_vec(), self.ty(indices).count());
        let result = [&shape[..axis], self.shape(indices), &shape[axis + 1..]].concat();
        let lined_up = self.reshape(indices, &replaced(&vec![Dim::ONE; shape.len()], axis, count.clone()))?;
        let spread = self.broadcast(lined_up, &replaced(&shape, axis, count))?;
        let taken = self.push(Op::Gather { axis }, &[data, spread])?;
        self.reshape(taken, &result)
    }

    /// `data` with `updates` put along `axis` at `indices`, as [`Composite::Scatter`] does. All three have one shape but
    /// for that axis.
    pub fn scatter(&mut self, operands: [Value; 3], axis: usize, join: Option<ReduceOp>) -> Result<Value> {
        let mut flat = Vec::new();
        for x in operands {
            let (outer, inner) = self.shape(x).split_at(self.axis(x, axis as i64)?);
            flat.push(self.reshape(x, &[outer.iter().product(), inner[0].clone(), inner[1..].iter().product()])?);
        }
        flat[1] = self.cast(flat[1], DType::I64)?;
        let scattered = self.push(Op::Composite(Composite::Scatter { join }), &flat)?;
        self.reshape(scattered, &Vec::from(self.shape(operands[0])))
    }

    pub fn sort_along(&mut self, x: Value, axis: usize, descending: bool) -> Result<Value> {
        self.along(Op::Composite(Composite::Sort { descending }), x, axis)
    }

    /// The positions of the first `count` elements along `axis`, in the order of [`Composite::TopK`].
    pub fn top_k_along(&mut self, x: Value, axis: usize, count: Dim, descending: bool) -> Result<Value> {
        self.along(Op::Composite(Composite::TopK { count, descending }), x, axis)
    }

    /// NumPy's `matmul`: vectors are promoted, and batch axes broadcast.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (a_shape, b_shape) = (self.shape(a).to_vec(), self.shape(b).to_vec());
        match (&a_shape[..], &b_shape[..]) {
            ([_], [_, ..]) => {
                let row = self.unsqueeze(a, 0)?;
                let matmul = self.matmul(row, b)?;
                self.squeeze(matmul, &[self.rank(matmul) - b_shape.len().min(2)])
            }
            ([_, ..], [_]) => {
                let column = self.unsqueeze(b, 1)?;
                let matmul = self.matmul(a, column)?;
                self.squeeze(matmul, &[self.rank(matmul) - 1])
            }
            ([a_batch @ .., m, k], [b_batch @ .., rows, n]) => {
                let batch = self
                    .broadcast_shape(a_batch, b_batch)
                    .map_err(|error| error.at(self.described("matmul", &[a, b])))?;
                let a = self.broadcast(a, &[&batch[..], &[m.clone(), k.clone()]].concat())?;
                let b = self.broadcast(b, &[&batch[..], &[rows.clone(), n.clone()]].concat())?;
                self.push(Op::Composite(Composite::MatMul), &[a, b])
            }
            _ => self.push(Op::Composite(Composite::MatMul), &[a, b]),
        }
    }

    /// Attention as [`Composite::Attention`] defines it, with batch axes and the bias broadcast.
    pub fn attention(&mut self, qkv: [Value; 3], bias: Option<Value>, scale: f32, zero_nan: bool) -> Result<Value> {
        self.banded_attention(qkv, bias, None, scale, zero_nan)
    }

    /// The same, perhaps causal or with a sliding window.
    pub fn banded_attention(
        &mut self,
        qkv: [Value; 3],
        bias: Option<Value>,
        band: Option<BandMask>,
        scale: f32,
        zero_nan: bool,
    ) -> Result<Value> {
        if band.as_ref().is_some_and(|band| band.fill.0 > BandMask::HIGHEST_FILL || band.fill.0.is_nan()) {
            return Err(Error::invalid("the fill of attention's mask is too high to hide a key"));
        }
        let mut batch = Vec::new();
        for x in qkv {
            let x_batch = self.shape(x)[..self.axis(x, -2)?].to_vec();
            batch = self.broadcast_shape(&batch, &x_batch).map_err(|error| error.at("attention"))?;
        }
        let mut operands = Vec::new();
        for x in qkv {
            operands.push(self.broadcast(x, &[&batch, &self.shape(x)[self.rank(x) - 2..]].concat())?);
        }
        if let Some(bias) = bias {
            let scores = [0, 1].map(|operand| self.shape(operands[operand])[batch.len()].clone());
            operands.push(self.broadcast(bias, &[&batch[..], &scores].concat())?);
        }
        self.push(Op::Composite(Composite::Attention { scale: Real(scale), zero_nan, band }), &operands)
    }

    /// Convolves `x[n, c, space..]` with `w[o, c / groups, window..]`.
    pub fn conv_channels_first(&mut self, x: Value, w: Value, window: Window, groups: usize) -> Result<Value> {
        self.channels_last(Composite::Conv { window, groups }, &[x, w])
    }

    /// Pools `x[n, c, space..]`.
    pub fn pool_channels_first(&mut self, op: PoolOp, x: Value, window: Window) -> Result<Value> {
        self.channels_last(Composite::Pool { op, window }, &[x])
    }

    /// Wraps a composite op in permutations. They are views, and those between two composite ops cancel. Operands after the
    /// second stay as they are.
    pub fn channels_last(&mut self, composite: Composite, operands: &[Value]) -> Result<Value> {
        let rank = self.rank(operands[0]);
        if rank < 3 || operands.iter().take(2).any(|&x| self.rank(x) != rank) {
            let op = self.described(&Op::Composite(composite).name(), operands);
            return Err(Error::invalid(format!("{op}: each needs batch, channel and spatial axes")));
        }
        let order: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
        let mut operands = operands.to_vec();
        for x in operands.iter_mut().take(2) {
            *x = self.permute(*x, &order)?;
        }
        let result = self.push(Op::Composite(composite), &operands).map_err(|error| error.at("with channels last"))?;
        self.permute(result, &inverse_permutation(&order))
    }
}
