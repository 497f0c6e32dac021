//! Strided views, into which reshapes, permutations, broadcasts and slices fold.

use std::fmt;

use tensorweft_graph::{Dim, List};

/// Position `p` maps to element `offset + Σ p[i] · strides[i]`. Strides may be zero or negative.
/// An axis of size 1 always has stride 0, so that equal views compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub shape: Vec<Dim>,
    pub strides: Vec<Dim>,
    pub offset: Dim,
}

impl View {
    fn new(shape: Vec<Dim>, mut strides: Vec<Dim>, offset: Dim) -> Self {
        strides.iter_mut().zip(&shape).filter(|(_, size)| **size == 1).for_each(|(stride, _)| *stride = Dim::ZERO);
        Self { shape, strides, offset }
    }

    /// The row-major view of a whole buffer.
    pub fn dense(shape: &[Dim]) -> Self {
        Self::evenly_spaced(shape, &Dim::ONE, Dim::ZERO)
    }

    fn evenly_spaced(shape: &[Dim], step: &Dim, offset: Dim) -> Self {
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<Dim>() * step).collect();
        Self::new(shape.to_vec(), strides, offset)
    }

    pub fn count(&self) -> Dim {
        self.shape.iter().product()
    }

    /// Whether some axis is a broadcast.
    pub(crate) fn repeats(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(size, stride)| *size != 1 && *stride == 0)
    }

    /// Whether this is [`View::dense`] of its shape.
    pub fn is_dense(&self) -> bool {
        *self == Self::dense(&self.shape)
    }

    #[must_use]
    pub fn permute(&self, order: &[usize]) -> Self {
        let pick = |dims: &[Dim]| order.iter().map(|&axis| dims[axis].clone()).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), offset: self.offset.clone() }
    }

    /// Axes of size 1 repeat; the others keep their stride.
    #[must_use]
    pub fn broadcast(&self, shape: &[Dim]) -> Self {
        Self::new(shape.to_vec(), self.strides.clone(), self.offset.clone())
    }

    #[must_use]
    pub fn slice(&self, axis: usize, start: &Dim, step: i64, len: &Dim) -> Self {
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        (shape[axis], strides[axis]) = (len.clone(), &self.strides[axis] * step);
        Self::new(shape, strides, &self.offset + start * &self.strides[axis])
    }

    /// The same elements in the same order under `shape`, if strides can express that.
    pub fn reshape(&self, shape: &[Dim]) -> Option<Self> {
        if self.shape == shape {
            return Some(self.clone());
        }
        let mut runs = self.runs();
        if runs.len() <= 1 || self.count() == 0 {
            let step = runs.pop().map_or(Dim::ONE, |(_, stride)| stride);
            return Some(Self::evenly_spaced(shape, &step, self.offset.clone()));
        }
        let mut strides = vec![Dim::ZERO; shape.len()];
        for (size, stride) in shape.iter().zip(&mut strides).rev().filter(|(size, _)| **size != 1) {
            let (left, step) = runs.pop()?;
            let left = left.div_exact(size)?;
            if left != 1 {
                runs.push((left, &step * size));
            }
            *stride = step;
        }
        runs.is_empty().then(|| Self::new(shape.to_vec(), strides, self.offset.clone()))
    }

    /// Size and stride of each longest run of axes that one stride walks, outermost first.
    fn runs(&self) -> Vec<(Dim, Dim)> {
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (size, stride) in self.shape.iter().zip(&self.strides).filter(|(size, _)| **size != 1) {
            let outer = runs.pop_if(|(_, outer_stride)| *outer_stride == stride * size);
            runs.push((outer.map_or(Dim::ONE, |(outer_size, _)| outer_size) * size, stride.clone()));
        }
        runs
    }

    /// If the view visits each of `len` elements once, the order of its axes in which it is dense.
    pub fn dense_order(&self, len: &Dim) -> Option<Vec<usize>> {
        let (mut order, mut left): (Vec<usize>, Vec<usize>) =
            (0..self.shape.len()).partition(|&axis| self.shape[axis] == 1);
        let (units, mut covered) = (order.len(), Dim::ONE);
        while !left.is_empty() {
            let axis = left.remove(left.iter().position(|&axis| self.strides[axis] == covered)?);
            covered = covered * &self.shape[axis];
            order.insert(units, axis);
        }
        (self.offset == 0 && covered == *len).then_some(order)
    }
}

/// The runs of axes of `shape` that every one of `views` walks with one stride. No run crosses a position in
/// `fences`, and each fenced group keeps at least one run. Also returns where the fences went.
pub(crate) fn coalesced(shape: &[Dim], views: &[&View], fences: &[usize]) -> (Vec<Vec<usize>>, Vec<usize>) {
    let (mut merged, mut moved_fences): (Vec<Vec<usize>>, Vec<usize>) = (Vec::new(), Vec::new());
    let mut start = 0;
    for &end in fences.iter().chain([&shape.len()]) {
        let first = merged.len();
        for axis in (start..end).filter(|&axis| shape[axis] != 1) {
            let continues = |run: &&mut Vec<usize>| {
                views.iter().all(|view| view.strides[run[run.len() - 1]] == &view.strides[axis] * &shape[axis])
            };
            match merged[first..].last_mut().filter(continues) {
                Some(run) => run.push(axis),
                None => merged.push(vec![axis]),
            }
        }
        merged.resize(merged.len().max(first + 1), Vec::new());
        moved_fences.push(merged.len());
        start = end;
    }
    (merged, moved_fences)
}

/// `shape` with each run of axes from [`coalesced`] as one axis.
pub(crate) fn merged_shape(shape: &[Dim], runs: &[Vec<usize>]) -> Vec<Dim> {
    runs.iter().map(|run| run.iter().map(|&axis| &shape[axis]).product()).collect()
}

impl View {
    pub(crate) fn merge(&mut self, runs: &[Vec<usize>]) {
        self.strides =
            runs.iter().map(|run| run.last().map_or(Dim::ZERO, |&axis| self.strides[axis].clone())).collect();
        self.shape = merged_shape(&self.shape, runs);
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match () {
            () if self.is_dense() => Ok(()),
            () if self.offset == 0 => write!(f, "{}", List(&self.strides)),
            () => write!(f, "{}+{}", List(&self.strides), self.offset),
        }
    }
}

#[cfg(test)]
mod tests {
    use tensorweft_graph::dims;

    use super::*;

    #[test]
    fn reshapes_only_where_strides_allow() {
        let (batch, tokens) = (Dim::symbol("batch"), Dim::symbol("tokens"));
        let heads = View::dense(&[batch.clone(), tokens.clone(), 12.into(), 32.into()]).permute(&[0, 2, 1, 3]);
        assert_eq!(heads.reshape(&[&batch * 12, tokens.clone(), 32.into()]), None);
        let split = heads.reshape(&[batch, 3.into(), 4.into(), tokens.clone(), 32.into()]).unwrap();
        assert_eq!(split.strides, [tokens * 384, 128.into(), 32.into(), 384.into(), 1.into()]);
    }

    #[test]
    fn only_a_permutation_of_a_whole_buffer_has_a_dense_order() {
        let view = View::dense(&dims(&[2, 3, 4])).permute(&[2, 0, 1]);
        assert_eq!(view.dense_order(&24.into()), Some(vec![1, 2, 0]));
        assert_eq!(view.slice(1, &0.into(), 1, &1.into()).dense_order(&24.into()), None);
        assert_eq!(View::dense(&dims(&[1, 4])).broadcast(&dims(&[3, 4])).dense_order(&4.into()), None);
    }
}
