//! A copy from one of the device's buffers to another, which measures its memory's bandwidth.

use crate::{FLOATS, Work, Workload};

pub const WORKLOAD: Workload = Workload {
    name: "copy",
    default_size: 1 << 24,
    dtypes: FLOATS,
    inputs: |s| vec![("x", vec![s.batch, s.size])],
    work: |s| Work::Bytes(2.0 * s.batch as f64 * s.size as f64 * s.dtype.size() as f64),
    // A result always gets a buffer of its own, so a view is copied.
    record: |s, x| x[0].reshape(&[s.batch * s.size]),
    expected: |_, x, position| x[0].get(position).as_f64(),
};
