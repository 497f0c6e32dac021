//! `MPI_COMM_WORLD`. MPI's own handler ends the job on an error, so its calls return none.

use std::mem::ManuallyDrop;

use mpi::collective::SystemOperation;
use mpi::environment::{self, Universe};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use mpi::{Rank, Threading};
use tensorweft_train::ranks::Transport;

use super::{Ranks, launcher};
use crate::{Error, Result};

const UNCONNECTED: &str = "MPI connects this one to no other";
const RELAUNCH: &str = "start it with the mpirun of the MPI that it was built with, or with srun --mpi=pmix or pmi2";

/// `None` where the program started MPI itself. Dropping it would wait for ranks that may be waiting for this one.
pub struct World(Option<ManuallyDrop<Universe>>);

pub fn open() -> Result<Ranks> {
    if !launcher::is_at_work() && !environment::is_initialized() {
        return Ranks::alone(UNCONNECTED, RELAUNCH);
    }
    if environment::is_finalized() {
        return Err(Error::invalid("MPI has been ended, and cannot start again").with_help("call `finish` last"));
    }
    let universe = environment::initialize_with_threading(Threading::Serialized).map(|(universe, _)| universe);
    let guard = World(universe.map(ManuallyDrop::new));
    let world = SimpleCommunicator::world();
    if environment::threading_support() < Threading::Serialized {
        return Err(Error::unsupported("this MPI takes calls from the main thread alone")
            .with_help("use one that gives MPI_THREAD_SERIALIZED or more, and ask for that if you start it yourself"));
    }
    let ranks = match world.size() as usize {
        1 => Ranks::alone(UNCONNECTED, RELAUNCH),
        count => Ranks::over(Calls, world.rank() as usize, count, world.split_shared(world.rank()).rank() as usize),
    };
    Ok(Ranks { world: Some(guard), ..ranks? })
}

impl World {
    pub fn finish(self) {
        drop(self.0.map(ManuallyDrop::into_inner));
    }

    pub fn abort(&self, status: u8) {
        SimpleCommunicator::world().abort(status.into());
    }
}

struct Calls;

impl Transport for Calls {
    fn gather(&self, local: &[u8], all: &mut [u8]) -> Result<()> {
        SimpleCommunicator::world().all_gather_into(local, all);
        Ok(())
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        SimpleCommunicator::world().process_at_rank(root as Rank).broadcast_into(bytes);
        Ok(())
    }

    fn sum(&self, local: &[f32], sums: &mut [f32]) -> Result<()> {
        SimpleCommunicator::world().all_reduce_into(local, sums, SystemOperation::sum());
        Ok(())
    }
}
