//! Moves a kernel up to where it can first run, if it then frees more memory than it takes.
//!
//! A fused kernel stands where its last op did. A weight's gradient that is fused with its update would so wait for the
//! end of the step, and keep every activation and every gradient of one alive until then.

use std::collections::BTreeSet;

use crate::{BufferId, Kernel, Plan, Role};

pub(crate) fn free_early(plan: &mut Plan) {
    reorder(plan, false);
}

/// Also moves up each update of an input, and the scalars that it may wait for. They take no memory, and a gradient
/// that several updates read is freed by none of them alone.
pub(crate) fn update_early(plan: &mut Plan) {
    reorder(plan, true);
}

fn reorder(plan: &mut Plan, moves_updates: bool) {
    let reads: Vec<Vec<BufferId>> = plan.kernels.iter().map(Kernel::reads).collect();
    let written = |position: usize| plan.kernels[position].output.buffer;
    // By buffer, the kernels that are still to run.
    let [mut readers, mut writers] = [(); 2].map(|()| vec![BTreeSet::new(); plan.buffers.len()]);
    for (position, inputs) in reads.iter().enumerate() {
        inputs.iter().for_each(|buffer| _ = readers[buffer.0].insert(position));
        writers[written(position).0].insert(position);
    }
    let bytes = |&id: &BufferId| match plan.buffer(id) {
        buffer if buffer.role == Role::Temporary => buffer.len.estimate().saturating_mul(buffer.dtype.size() as i64),
        _ => 0,
    };
    let (mut order, mut done) = (Vec::new(), vec![false; reads.len()]);
    for next in 0..reads.len() {
        let mut candidates = BTreeSet::from_iter(next..if moves_updates && next == 0 { reads.len() } else { next + 1 });
        while let Some(position) = candidates.pop_first() {
            let inputs = &reads[position];
            let output = written(position);
            let ready = || {
                inputs
                    .iter()
                    .chain([&output])
                    .all(|buffer| writers[buffer.0].first().is_none_or(|&writer| writer >= position))
            };
            let freed =
                || inputs.iter().filter(|buffer| readers[buffer.0].len() == 1).map(bytes).fold(0, i64::saturating_add);
            let in_place = matches!(plan.buffer(output).role, Role::Input(_));
            let gains = || match in_place {
                true => moves_updates && readers[output.0].first().is_none_or(|&reader| reader >= position),
                false => freed() > bytes(&output) || (moves_updates && plan.buffer(output).len == 1),
            };
            if done[position] || (position != next && !(ready() && gains())) {
                continue;
            }
            done[position] = true;
            order.push(position);
            writers[output.0].remove(&position);
            // Those after its next writer still wait, and a concatenation may have thousands of each.
            let next_writer = writers[output.0].first().copied().unwrap_or(usize::MAX);
            candidates.extend(readers[output.0].iter().take_while(|&&reader| reader <= next_writer));
            for buffer in inputs {
                readers[buffer.0].remove(&position);
                candidates.extend(readers[buffer.0].first().filter(|_| readers[buffer.0].len() == 1));
                candidates.extend(writers[buffer.0].first().filter(|_| moves_updates));
            }
        }
    }
    let mut kernels: Vec<Option<Kernel>> = plan.kernels.drain(..).map(Some).collect();
    plan.kernels = order.into_iter().filter_map(|position| kernels[position].take()).collect();
}
