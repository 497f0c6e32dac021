//! The arguments that change from run to run. Kernels load them from one small buffer, whose address a graph can keep.

use std::sync::Arc;

use tensorweft_graph::{Result, Sizes};
use tensorweft_kernels::{Arguments, Dispatch};

use crate::Handle;
use crate::gpu::{ArenaLock, Gpu};
use crate::pool::Buffer;

/// What one launch loads, or each of several that are alike.
#[derive(PartialEq)]
struct Table {
    arguments: Arc<Arguments>,
    launched: u32,
}

impl Table {
    fn of(dispatch: &Dispatch) -> Self {
        Self { arguments: dispatch.arguments.clone(), launched: dispatch.groups() }
    }
}

pub(crate) struct Tables {
    /// Each with its offset.
    tables: Vec<(Table, usize)>,
    /// `None` if there are no tables.
    buffer: Option<Buffer>,
}

impl Tables {
    pub(crate) fn new(gpu: &Gpu, dispatches: &[Dispatch]) -> Result<Self> {
        let mut tables = Vec::new();
        let mut bytes = 0;
        for table in dispatches.iter().filter(|dispatch| dispatch.arguments.varies()).map(Table::of) {
            if tables.iter().all(|(known, _)| *known != table) {
                let offset = bytes;
                bytes += table.arguments.table_bytes();
                tables.push((table, offset));
            }
        }
        let buffer = (bytes > 0).then(|| gpu.allocate(bytes)).transpose()?;
        Ok(Self { tables, buffer })
    }

    /// `None` if the arguments of `dispatch` do not vary.
    pub(crate) fn address(&self, dispatch: &Dispatch) -> Option<Handle> {
        let wanted = Table::of(dispatch);
        let (_, offset) = self.tables.iter().find(|(known, _)| *known == wanted)?;
        Some(self.buffer.as_ref()?.address().offset(*offset))
    }

    /// Fills the tables for the launches that are queued under this lock.
    pub(crate) fn write(&self, gpu: &Gpu, sizes: &Sizes, _: &ArenaLock<'_>) -> Result<()> {
        let Some(buffer) = &self.buffer else { return Ok(()) };
        let mut bytes = Vec::with_capacity(buffer.len());
        for (table, offset) in &self.tables {
            bytes.resize(*offset, 0);
            bytes.extend(table.arguments.table(table.launched, sizes)?.into_iter().flat_map(u32::to_le_bytes));
        }
        gpu.write(buffer, 0, &bytes)
    }
}
