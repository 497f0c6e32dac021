//! What each dtype and each map op means, written once in the IR for every target.

pub(crate) mod dtypes;
mod integer;
pub(crate) mod map;
pub(crate) mod math;
