//! Matmul: the tiled product of `gemm.rs` over two strided operands, with a workgroup for each tile of each matrix.

use tensorweft_compiler::Access;

use super::Grid;
use super::context::Context;
use super::gemm::{Operands, Product};
use super::index::{count, last};
use super::matrix::Strided;

pub(super) fn generate(cx: &Context<'_>, a: &Access, b: &Access) -> Grid {
    let [batch @ .., m, k] = &a.view.shape[..] else { unreachable!("a matrix has two axes") };
    let n = last(&b.view.shape);
    let product = Product { batch: count(batch), m: m.clone(), n: n.clone(), k: k.clone() };
    product.generate(cx, "matmul", [a, b], |batch| Operands {
        left: Box::new(Strided::new(cx, a, batch)),
        right: Box::new(Strided::new(cx, b, batch)),
        corner: (batch * m, cx.b.u32(0)),
    })
}
