//! Data-parallel training: each rank has all the weights and a share of each batch, and all add up their gradients.
//!
//! This is internal. It knows neither MPI nor NCCL: those come as a [`Transport`] and a [`Fabric`].

mod all_reduce;
mod buckets;
mod data_parallel;
mod group;

use std::ops::Range;

use tensorweft_compiler::Data;
use tensorweft_graph::{Error, Result};

pub use self::all_reduce::summation;
pub(crate) use self::data_parallel::DataParallel;
pub use self::group::Group;

/// Collective calls on the host. They come from one thread, in the same order on every rank, with under 2³¹ elements.
pub trait Transport: Send + 'static {
    /// Fills `all` with each rank's `local`, in the order of the ranks.
    fn gather(&self, local: &[u8], all: &mut [u8]) -> Result<()>;

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()>;

    fn sum(&self, local: &[f32], sums: &mut [f32]) -> Result<()>;
}

/// Adds up vectors of f32 from one device to another.
pub trait Fabric: Send + Sync {
    /// Gives a job for another thread. It waits for what the device has been given so far, and sums `bucket` in place.
    fn sum(&self, bucket: &Data) -> Result<Box<dyn FnOnce() -> Result<()> + Send>>;

    /// Ends the sums that wait for a rank which will not come.
    fn abort(&self);
}

/// Which of `len` examples fall to `rank`. Shares differ by one at most.
pub fn shard(len: usize, rank: usize, ranks: usize) -> Range<usize> {
    (len * rank).div_ceil(ranks)..(len * (rank + 1)).div_ceil(ranks)
}

fn setting(name: &str, default: u64) -> Result<u64> {
    let Some(text) = std::env::var(name).ok().filter(|text| !text.is_empty()) else { return Ok(default) };
    text.parse().ok().filter(|&number| number > 0).ok_or_else(|| {
        Error::invalid(format!("{name} is {text:?}")).with_help("give a whole number from 1 on, or unset it")
    })
}
