//! Matmul: a GEMM that reads the left operand in place, after a copy if its rows are not contiguous.

#![allow(unsafe_code)]

use tensorweft_compiler::{Access, BufferId, Expr, Term, View};
use tensorweft_graph::{DType, Result, Sizes};

use super::Bound;
use crate::context::{Context, Shared};
use crate::epilogue::Epilogue;
use crate::gemm::{Gemm, Panels, Right};
use crate::interpreter::Formula;
use crate::simd::Simd;
use crate::strided::Strided;

pub struct MatMul {
    gemm: Gemm,
    left: BufferId,
    copy: Option<Formula>,
}

/// A plain load of an f32 operand.
pub fn loader(access: &Access, sizes: &Sizes) -> Result<Formula> {
    Formula::new(&Expr::of(DType::F32, Term::Load(access.clone())), sizes)
}

impl MatMul {
    pub fn new(a: &Access, (panels, right): (Panels, Right), epilogue: Epilogue, sizes: &Sizes) -> Result<Self> {
        let (mut left, mut copy) = (Strided::new(&a.view, sizes)?, None);
        if left.column_stride != 1 {
            (left, copy) = (Strided::new(&View::dense(&a.view.shape), sizes)?, Some(loader(a, sizes)?));
        }
        let gemm = Gemm { left, segments: vec![0], panels, right, epilogue, side_by_side: false, reach: None };
        Ok(Self { gemm, left: a.buffer, copy })
    }
}

impl<S: Simd> Bound<S> for MatMul {
    fn workspace(&self) -> usize {
        self.gemm.workspace() + self.copy.as_ref().map_or(0, |_| self.gemm.left.row_count() * self.gemm.left.columns)
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (panels, workspace) = workspace.split_at_mut(self.gemm.workspace());
        let Some(copy) = &self.copy else { return self.gemm.run(context, context.read(self.left), panels) };
        let dense = Shared::new(workspace);
        context.for_ranges(self.gemm.left.row_count() * self.gemm.left.columns, 4, |range, scratch| {
            // SAFETY: the ranges are disjoint.
            let out = unsafe { dense.part(range.start, range.len()).as_mut_slice() };
            copy.fill(context, range.start, self.gemm.left.columns, out, &mut scratch.registers);
        });
        self.gemm.run(context, workspace, panels);
    }
}
