//! Square matrices, times one more.

use crate::{FLOATS, Work, Workload, element, unravel};

pub const WORKLOAD: Workload = Workload {
    name: "matmul",
    default_size: 1024,
    dtypes: FLOATS,
    inputs: |s| vec![("a", vec![s.batch, s.size, s.size]), ("b", vec![s.size, s.size])],
    work: |s| Work::Flops(2.0 * s.batch as f64 * (s.size as f64).powi(3)),
    record: |_, x| x[0].matmul(&x[1]),
    expected: |s, x, position| {
        let [item, row, column] = unravel(position, x[0].shape());
        (0..s.size).map(|k| element(&x[0], &[item, row, k]) * element(&x[1], &[k, column])).sum()
    },
};
