//! Self-attention without a mask, in 12 heads of 64. Only the two matmuls count as work.

use tensorweft_graph::Array;

use crate::{FLOATS, Settings, Work, Workload, element, unravel};

const HEADS: usize = 12;
const HEAD_DIM: usize = 64;

pub const WORKLOAD: Workload = Workload {
    name: "attention",
    default_size: 1024,
    dtypes: FLOATS,
    inputs: |s| ["queries", "keys", "values"].map(|name| (name, vec![s.batch, HEADS, s.size, HEAD_DIM])).into(),
    work: |s| Work::Flops(4.0 * s.batch as f64 * (HEADS * HEAD_DIM) as f64 * (s.size as f64).powi(2)),
    record: |_, x| x[0].attention(&x[1], &x[2], None),
    expected,
};

fn expected(settings: Settings, x: &[Array], position: usize) -> f64 {
    let [item, head, query, column] = unravel(position, x[0].shape());
    let at = |input: usize, row, column| element(&x[input], &[item, head, row, column]);
    let (mut mixed, mut total) = (0.0, 0.0);
    for key in 0..settings.size {
        let score: f64 = (0..HEAD_DIM).map(|d| at(0, query, d) * at(1, key, d)).sum();
        let weight = (score / (HEAD_DIM as f64).sqrt()).exp();
        mixed += weight * at(2, key, column);
        total += weight;
    }
    mixed / total
}
