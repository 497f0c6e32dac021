//! What each anchor means, in simpler ops. This is the anchor's test oracle and its fallback.

use crate::MapOp::{Add, Div, Exp, IsNan, Less, Mul, Select, Sqrt, Sub};
use crate::{Anchor, Dim, Graph, MASKED, NormKind, Op, ReduceOp, Result, Scalar, Value, Window};

impl Graph {
    /// Builds `anchor` over `operands`, which must fit it, from primitives and simpler anchors.
    pub fn decompose(&mut self, anchor: &Anchor, operands: &[Value]) -> Result<Value> {
        let dtype = self.dtype(operands[0]);
        match (anchor, operands) {
            (Anchor::Scatter { join }, &[data, indices, updates]) => {
                return self.scatter_by_search([data, indices, updates], *join);
            }
            (Anchor::Rank { count, descending }, &[x]) => return self.rank_by_counting(x, count, *descending),
            (Anchor::Quantised { product, bits, block }, &[x, levels, zeros, scales]) => {
                let weights = self.dequantised(product, [levels, zeros, scales], *bits, *block)?;
                return self.push(Op::Anchor((**product).clone()), &[x, weights]);
            }
            (Anchor::Integer { product }, &[x, levels, zeros, zero]) => {
                return self.integer_in_parts(product, [x, levels, zeros, zero]);
            }
            _ => {}
        }
        let wide = operands.iter().map(|&x| self.cast(x, dtype.accumulator())).collect::<Result<Vec<_>>>()?;
        let x = wide[0];
        let last = self.rank(x) - 1;
        let result = match anchor {
            Anchor::MatMul => {
                let (a, b) = (self.unsqueeze(x, last + 1)?, self.unsqueeze(wide[1], last - 1)?);
                let products = self.map(Mul, &[a, b])?;
                let sums = self.reduce(ReduceOp::Sum, products, &[last])?;
                self.squeeze(sums, &[last])?
            }
            Anchor::Conv { window, groups } => self.conv_as_matmul(x, wide[1], window, *groups)?,
            Anchor::Pool { op, window } => {
                let patches = self.patches(x, window, op.reduction().identity(self.dtype(x)))?;
                let pooled = self.reduce(op.reduction(), patches, &[last])?;
                self.squeeze(pooled, &[last])?
            }
            Anchor::Attention { scale, zero_nan } => {
                let keys = self.transpose(wide[1])?;
                let scores = self.matmul(x, keys)?;
                let mut scores = self.map_scalar(Mul, scores, scale.0)?;
                if let Some(&bias) = wide.get(3) {
                    let (biased, limit) = (self.map(Add, &[scores, bias])?, self.scalar(self.dtype(x), MASKED));
                    let open = self.map(Less, &[limit, bias])?;
                    scores = self.map(Select, &[open, biased, bias])?;
                }
                let mut weights = self.softmax(scores, last)?;
                if *zero_nan {
                    let (nan, zero) = (self.map(IsNan, &[weights])?, self.scalar(self.dtype(x), 0));
                    weights = self.map(Select, &[nan, zero, weights])?;
                }
                self.matmul(weights, wide[2])?
            }
            Anchor::Softmax => {
                let peak = self.reduce(ReduceOp::Max, x, &[last])?;
                let shifted = self.map(Sub, &[x, peak])?;
                let powers = self.map(Exp, &[shifted])?;
                let total = self.reduce(ReduceOp::Sum, powers, &[last])?;
                self.map(Div, &[powers, total])?
            }
            Anchor::Norm { kind, epsilon } => {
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
            _ => unreachable!("{anchor:?} does not take these operands"),
        };
        self.cast(result, dtype)
    }

    /// What the window sees at each position of `x[n, space.., c]`, as `[n, positions.., taps, c]`.
    pub fn patches(&mut self, x: Value, window: &Window, fill: Scalar) -> Result<Value> {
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
            taps.push(self.unsqueeze(seen, window.size.len() + 1)?);
        }
        self.concat(&taps, window.size.len() + 1)
    }

    fn conv_as_matmul(&mut self, x: Value, w: Value, window: &Window, groups: usize) -> Result<Value> {
        let patches = self.patches(x, window, 0.into())?;
        let outer = self.shape(patches)[..=window.size.len()].to_vec();
        let (filters, depth) = (self.shape(w)[0].clone(), self.shape(w)[self.rank(w) - 1].clone());
        let (rows, taps, groups): (Dim, Dim, Dim) =
            (outer.iter().product(), window.size.iter().copied().product(), groups.into());

        let a = self.reshape(patches, &[rows.clone(), taps.clone(), groups.clone(), depth.clone()])?;
        let a = self.move_axis(a, 2, 0)?;
        let a = self.reshape(a, &[groups.clone(), rows, &taps * &depth])?;
        let b = self.reshape(w, &[groups.clone(), filters.div_floor(&groups), taps * depth])?;
        let b = self.transpose(b)?;
        let product = self.matmul(a, b)?;
        let product = self.move_axis(product, 0, 1)?;
        self.reshape(product, &[outer, vec![filters]].concat())
    }
}
