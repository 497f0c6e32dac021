//! Rematerialisation: the result of a map or a norm that would wait through the peak of memory is dropped, and computed again when it
//! is next needed. A training step then keeps an activation's input and not also its output, and keeps frozen weights
//! of 16 bits without their widened copies. No value changes.

use crate::{BufferId, Kernel, Plan, Role, RowOp, Work};

/// So many maps in a row may be computed again for one reader.
const MAX_DEPTH: usize = 4;
/// An operand that is this many times smaller than the result may be kept for it.
const SMALL_SHARE: i64 = 16;

/// Does nothing unless the temporaries would take more than `least_bytes` at once.
pub fn rematerialise(plan: &mut Plan, least_bytes: i64) {
    let uses = Uses::of(plan);
    let Some(peak) = uses.peak(plan).filter(|&(_, bytes)| bytes > least_bytes).map(|(position, _)| position) else {
        return;
    };
    // By buffer: the maps that it takes to compute it again, or zero if it is kept.
    let mut depths = vec![0; plan.buffers.len()];
    let mut makers = vec![None; plan.buffers.len()];
    for (position, kernel) in plan.kernels[..peak].iter().enumerate() {
        let output = kernel.output.buffer;
        let waits = |buffer: BufferId| uses.last_read[buffer.0] > peak;
        let is_at_hand = |&operand: &BufferId| {
            let is_free = waits(operand) || bytes_of(plan, operand) <= bytes_of(plan, output) / SMALL_SHARE;
            is_free && depths[operand.0] < MAX_DEPTH && uses.writes[operand.0].last().is_none_or(|&at| at < position)
        };
        // A mask of bytes is small, and its random numbers are dear.
        let pays = bytes_of(plan, output) > 0 && plan.buffer(output).dtype.size() > 1 && waits(output);
        let reads = kernel.reads();
        let is_cheap = matches!(kernel.work, Work::Map | Work::Rows { op: RowOp::Norm { .. }, .. });
        if is_cheap && pays && uses.writes[output.0].len() == 1 && reads.iter().all(is_at_hand) {
            depths[output.0] = 1 + reads.iter().map(|operand| depths[operand.0]).max().unwrap_or(0);
            makers[output.0] = Some(kernel.clone());
        }
    }
    let later = plan.kernels.split_off(peak + 1);
    let mut again = Again { makers, copies: vec![None; plan.buffers.len()] };
    for kernel in later {
        again.push(plan, kernel);
    }
    drop_unread(plan);
}

/// Of a temporary, and else zero.
fn bytes_of(plan: &Plan, id: BufferId) -> i64 {
    match plan.buffer(id) {
        buffer if buffer.role == Role::Temporary => buffer.len.estimate().saturating_mul(buffer.dtype.size() as i64),
        _ => 0,
    }
}

/// Positions of kernels, by buffer.
struct Uses {
    writes: Vec<Vec<usize>>,
    last_read: Vec<usize>,
}

impl Uses {
    fn of(plan: &Plan) -> Self {
        let mut uses = Self { writes: vec![Vec::new(); plan.buffers.len()], last_read: vec![0; plan.buffers.len()] };
        for (position, kernel) in plan.kernels.iter().enumerate() {
            uses.writes[kernel.output.buffer.0].push(position);
            kernel.reads().into_iter().for_each(|buffer| uses.last_read[buffer.0] = position);
        }
        uses
    }

    /// The kernel during which the temporaries take most, and their bytes.
    fn peak(&self, plan: &Plan) -> Option<(usize, i64)> {
        let mut changes = vec![0i64; plan.kernels.len() + 1];
        for (buffer, writes) in self.writes.iter().enumerate() {
            let Some(&born) = writes.first() else { continue };
            let (bytes, dead) = (bytes_of(plan, BufferId(buffer)), self.last_read[buffer].max(born) + 1);
            changes[born] = changes[born].saturating_add(bytes);
            changes[dead] = changes[dead].saturating_sub(bytes);
        }
        let totals = changes[..plan.kernels.len()].iter().scan(0i64, |total, &change| {
            *total = total.saturating_add(change);
            Some(*total)
        });
        totals.enumerate().max_by_key(|&(_, bytes)| bytes)
    }
}

/// By original buffer.
struct Again {
    /// The map of each that was dropped, until it has been run again.
    makers: Vec<Option<Kernel>>,
    copies: Vec<Option<BufferId>>,
}

impl Again {
    /// Appends `kernel`, after the maps of what it reads that was dropped.
    fn push(&mut self, plan: &mut Plan, mut kernel: Kernel) {
        for buffer in kernel.reads() {
            if let Some(mut maker) = self.makers[buffer.0].take() {
                maker.output.buffer = BufferId(plan.buffers.len());
                plan.buffers.push(plan.buffer(buffer).clone());
                self.copies[buffer.0] = Some(maker.output.buffer);
                self.push(plan, maker);
            }
            if let Some(copy) = self.copies[buffer.0] {
                kernel.redirect(buffer, copy);
            }
        }
        plan.kernels.push(kernel);
    }
}

/// A map that only the later kernels read now runs only there.
fn drop_unread(plan: &mut Plan) {
    let mut is_read = vec![false; plan.buffers.len()];
    for kernel in std::mem::take(&mut plan.kernels).into_iter().rev() {
        let output = &mut plan.buffers[kernel.output.buffer.0];
        if output.role != Role::Temporary || is_read[kernel.output.buffer.0] {
            kernel.reads().into_iter().for_each(|buffer| is_read[buffer.0] = true);
            plan.kernels.push(kernel);
        }
    }
    plan.kernels.reverse();
    for (buffer, is_read) in plan.buffers.iter_mut().zip(is_read) {
        if buffer.role == Role::Temporary && !is_read {
            buffer.role = Role::Unused;
        }
    }
}
