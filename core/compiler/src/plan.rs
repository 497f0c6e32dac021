//! A plan: what the compiler hands to a back end.

use std::fmt;

use tensorweft_graph::{Array, DType, Dim, TensorType};

use crate::{Kernel, Varying};

/// A position in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

/// Flat storage of `len` elements.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: DType,
    pub len: Dim,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// The input at this position. An update writes to it.
    Input(usize),
    /// A weight. A back end calls `compute` on its bytes before it reads them, and `release` once it has a copy.
    Constant(Array),
    /// Lives within one run; see [`crate::memory`].
    Temporary,
    /// The output at this position. Later kernels may read it.
    Output(usize),
    /// Fused away.
    Unused,
}

/// Kernels in the order in which they run. Sizes stay symbolic, so one plan serves every batch size.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    /// Each has a buffer of its own, dense and row-major.
    pub outputs: Vec<TensorType>,
    pub varying: Option<Varying>,
}

impl Plan {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }

    pub fn constant(&self, id: BufferId) -> Option<&Array> {
        match &self.buffer(id).role {
            Role::Constant(array) => Some(array),
            _ => None,
        }
    }

    /// Drops kernels that provably store nothing and buffers that no kernel touches, and merges axes.
    pub(crate) fn tidy(&mut self) {
        self.kernels.retain(|kernel| kernel.output.view.count() != 0);
        let mut touched = vec![false; self.buffers.len()];
        for kernel in &mut self.kernels {
            kernel.coalesce();
            kernel.reads().into_iter().chain([kernel.output.buffer]).for_each(|buffer| touched[buffer.0] = true);
        }
        for (buffer, touched) in self.buffers.iter_mut().zip(touched) {
            if !touched && !matches!(buffer.role, Role::Output(_)) {
                buffer.role = Role::Unused;
            }
        }
    }
}

impl fmt::Display for BufferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernels.iter().try_for_each(|kernel| writeln!(f, "{kernel}"))
    }
}
