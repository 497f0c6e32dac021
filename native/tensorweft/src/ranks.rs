//! The processes of a job that train one network together.

mod cards;
mod launcher;
#[cfg(feature = "mpi")]
mod world;

use std::fmt;
use std::sync::Arc;

use tensorweft_runtime::DeviceHandle;
use tensorweft_runtime::tensor::Summation;
use tensorweft_train::ranks::{self, Fabric, Group, Transport};

use crate::Result;
use crate::train::Trainer;

/// The processes that `mpirun` or `srun` started, for data-parallel training. Several need the cargo feature `mpi`.
///
/// ```
/// use tensorweft::train::*;
/// use tensorweft::{Device, DeviceOptions, Tensor};
///
/// let ranks = Ranks::world()?;
/// let device = Device::auto_with(&DeviceOptions::default().local_rank(ranks.local_rank()))?;
/// let (x, y) = (Tensor::full(1f32, &[64, 4]), Tensor::full(2f32, &[64, 1]));
/// let network = Network::new(Dense::new(1), &[&x], 0, &device)?;
/// let mut trainer = Trainer::new(network, Loss::mean_squared_error(), Optimizer::sgd(0.1))?;
/// ranks.join(&mut trainer)?;
/// trainer.fit(&Dataset::new(&[&x], &y)?, &FitOptions::default().batch(16))?;
/// ranks.finish();
/// # Ok::<(), tensorweft::Error>(())
/// ```
pub struct Ranks {
    group: Arc<Group>,
    local_rank: usize,
    #[cfg(feature = "mpi")]
    world: Option<world::World>,
}

impl Ranks {
    /// All the processes of this job; only this one, if no launcher started it.
    ///
    /// # Errors
    /// If several were started and cannot reach each other, as in a build without the feature `mpi`.
    pub fn world() -> Result<Self> {
        #[cfg(feature = "mpi")]
        return world::open();
        #[cfg(not(feature = "mpi"))]
        Self::alone("this build has no MPI", "build it with `--features mpi`, with your MPI's module loaded")
    }

    /// This process alone, unless a launcher started several: then an error with this cause and remedy.
    #[doc(hidden)]
    pub fn alone(cause: &str, remedy: &str) -> Result<Self> {
        launcher::refuse_copies(cause, remedy).map(|()| Self::of(Group::alone(), 0))
    }

    #[doc(hidden)]
    pub fn over(transport: impl Transport, rank: usize, count: usize, local_rank: usize) -> Result<Self> {
        Ok(Self::of(Group::new(transport, rank, count)?, local_rank))
    }

    fn of(group: Group, local_rank: usize) -> Self {
        Self {
            group: group.into(),
            local_rank,
            #[cfg(feature = "mpi")]
            world: None,
        }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.group.rank
    }

    /// The number of processes.
    pub fn count(&self) -> usize {
        self.group.count
    }

    /// This process's number among those on its node, for
    /// [`DeviceOptions::local_rank`](crate::DeviceOptions::local_rank).
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// Makes the ranks' trainers one, which starts from rank 0's weights. From then on every rank must make the same
    /// calls of `step` and `fit`. Each gives `step` a batch of its own, and `fit` the whole data.
    ///
    /// Where there are several ranks, rank 0 says on stderr which way the gradients take.
    ///
    /// # Errors
    /// If the ranks' networks or optimisers differ, or a rank does not answer.
    pub fn join(&self, trainer: &mut Trainer) -> Result<()> {
        self.join_and_tell(trainer).map(drop)
    }

    /// Also gives the way that gradients take.
    #[doc(hidden)]
    pub fn join_and_tell(&self, trainer: &mut Trainer) -> Result<String> {
        if self.count() == 1 {
            return Ok("gradients stay in the one process".into());
        }
        let (fabric, way) = self.connect(trainer.device())?;
        trainer.join(self.group.clone(), fabric)?;
        Ok(way)
    }

    #[doc(hidden)]
    pub fn summation(&self, device: &DeviceHandle) -> Result<Summation> {
        Ok(ranks::summation(self.group.clone(), self.connect(device)?.0, device.clone()))
    }

    fn connect(&self, device: &DeviceHandle) -> Result<(Option<Box<dyn Fabric>>, String)> {
        let (fabric, way) = cards::connect(&self.group, device)?;
        let mut devices = self.group.texts(&device.id())?;
        if self.rank() == 0 {
            devices.sort();
            let devices = devices.chunk_by(PartialEq::eq).map(|same| format!("{} on {}", same.len(), same[0]));
            let devices = devices.collect::<Vec<_>>().join(", ");
            tensorweft_compiler::note(format_args!("{} ranks ({devices}); {way}", self.count()));
        }
        Ok((fabric, way))
    }

    /// Ends MPI, which waits for the other ranks. A rank that exits without this, as on an error, ends the whole job.
    pub fn finish(self) {
        #[cfg(feature = "mpi")]
        self.world.into_iter().for_each(world::World::finish);
    }

    /// Ends every process of the job, where MPI can.
    #[doc(hidden)]
    #[cfg_attr(not(feature = "mpi"), expect(unused_variables))]
    pub fn abort(self, status: u8) {
        #[cfg(feature = "mpi")]
        self.world.iter().for_each(|world| world.abort(status));
    }

    #[doc(hidden)]
    pub fn group(&self) -> &Group {
        &self.group
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ranks({} of {})", self.rank(), self.count())
    }
}
