//! How the import of a node ends when it gives no values.

use tensorweft_graph::Error;

/// Why a build ended early.
pub enum Stop {
    Failed(Error),
    NeedsShapes,
    /// The values of these inputs. `computed` says that working out what is wanted from them is a device's job.
    NeedsValues {
        inputs: Vec<usize>,
        computed: bool,
    },
}

pub type ImportResult<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.needs_known_size() { Self::NeedsShapes } else { Self::Failed(error) }
    }
}
