//! What each dtype and each map op means, written once in the IR for every target.

pub(crate) mod corrected;
pub(crate) mod dtypes;
pub(crate) mod integer;
pub(crate) mod map;
pub(crate) mod math;
pub(crate) mod requantise;
