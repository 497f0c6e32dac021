//! Matmul: the tiled GEMM of `gemm.rs` over two strided operands, with a workgroup for each tile of each matrix.

use tensorweft_compiler::Access;

use super::Grid;
use super::context::Context;
use super::gemm::{GemmProblem, Operands};
use super::index::{count, last};
use super::matrix::Strided;

pub(super) fn generate(cx: &Context<'_>, a: &Access, b: &Access) -> Grid {
    let [batch @ .., m, k] = &a.view.shape[..] else { unreachable!("a matrix has two axes") };
    let n = last(&b.view.shape);
    let problem = GemmProblem { batch: count(batch), m: m.clone(), n: n.clone(), k: k.clone() };
    problem.generate(cx, "matmul", [a, b], |batch| Operands {
        left: Box::new(Strided::new(cx, a, batch)),
        right: Box::new(Strided::new(cx, b, batch)),
        corner: (batch * m, cx.b.u32(0)),
    })
}
