//! Buffer donation, as in XLA: an output is stored over an input that the caller gives up. A step of training then needs
//! no second copy of its weights and its optimiser's state.

use tensorweft_graph::DType;

use crate::{Access, Buffer, BufferId, Expr, Kernel, Plan, Role, Term, View, Work, order};

/// The positions of an input, and of the output of its type that takes its place.
#[derive(Clone, Copy, Debug)]
pub struct Donation {
    pub input: usize,
    pub output: usize,
}

/// The plan loses those outputs. Afterwards a map may load its own output, but only at the position that it stores.
pub fn donate(plan: &mut Plan, donations: &[Donation]) {
    let mut readers = vec![Vec::new(); plan.buffers.len()];
    let mut writers = vec![Vec::new(); plan.buffers.len()];
    for (position, kernel) in plan.kernels.iter().enumerate() {
        kernel.reads().into_iter().for_each(|buffer| readers[buffer.0].push(position));
        writers[kernel.output.buffer.0].push(position);
    }
    let mut is_donated = vec![false; plan.outputs.len()];
    let mut needless_copies = Vec::new();
    for &Donation { input, output } in donations {
        is_donated[output] = true;
        let new = with_role(plan, Role::Output(output)).expect("each output has a buffer");
        let old = with_role(plan, Role::Input(input)).unwrap_or_else(|| {
            plan.buffers.push(Buffer { role: Role::Input(input), ..plan.buffer(new).clone() });
            BufferId(plan.buffers.len() - 1)
        });
        let last_reader = readers.get(old.0).and_then(|readers| readers.last());
        let is_operand = |&reader: &usize| plan.kernels[reader].work.operands().iter().any(|read| read.buffer == new);
        match writers[new.0][..] {
            [] => plan.buffers[new.0].role = Role::Unused,
            [writer]
                if last_reader.is_none_or(|&reader| reader <= writer)
                    && can_overwrite(&plan.kernels[writer], old)
                    && !readers[new.0].iter().any(is_operand) =>
            {
                plan.kernels[writer].output.buffer = old;
                readers[new.0].iter().for_each(|&reader| plan.kernels[reader].redirect(new, old));
                plan.buffers[new.0].role = Role::Unused;
            }
            // A scatter begins with a copy of all its data.
            [copy, scatter]
                if last_reader.is_none_or(|&reader| reader <= copy)
                    && is_copy_of(&plan.kernels[copy], old)
                    && matches!(plan.kernels[scatter].work, Work::Scatter { .. })
                    && readers[new.0].is_empty() =>
            {
                plan.kernels[scatter].output.buffer = old;
                needless_copies.push(copy);
                plan.buffers[new.0].role = Role::Unused;
            }
            // A GEMM, for one, keeps partial sums in its output.
            _ => {
                plan.buffers[new.0].role = Role::Temporary;
                let Buffer { dtype, len, .. } = plan.buffer(new).clone();
                let whole = |buffer| Access { buffer, view: View::dense(std::slice::from_ref(&len)) };
                let label = plan.kernels[writers[new.0][0]].label.clone();
                let epilogue = Expr::of(dtype, Term::Load(whole(new)));
                plan.kernels.push(Kernel { work: Work::Map, epilogue, output: whole(old), label });
            }
        }
    }
    let mut positions = 0..;
    plan.kernels.retain(|_| positions.next().is_some_and(|position| !needless_copies.contains(&position)));
    for buffer in &mut plan.buffers {
        if let Role::Output(position) = &mut buffer.role {
            *position -= is_donated[..*position].iter().filter(|&&is_gone| is_gone).count();
        }
    }
    let mut is_donated = is_donated.into_iter();
    plan.outputs.retain(|_| is_donated.next() == Some(false));
    order::update_early(plan);
}

fn with_role(plan: &Plan, role: Role) -> Option<BufferId> {
    plan.buffers.iter().position(|buffer| buffer.role == role).map(BufferId)
}

/// Whether each of the kernel's results needs no element of `old` but the one that it would replace.
fn can_overwrite(kernel: &Kernel, old: BufferId) -> bool {
    let is_aligned = |term: &Term| match term {
        Term::Load(access) if access.buffer == old => access.view == kernel.output.view,
        other => other.access().is_none_or(|access| access.buffer != old),
    };
    kernel.work == Work::Map
        && kernel.epilogue.dtype() == DType::F32
        && kernel.epilogue.nodes.iter().all(|node| is_aligned(&node.term))
}

fn is_copy_of(kernel: &Kernel, old: BufferId) -> bool {
    kernel.work == Work::Map
        && kernel.epilogue
            == Expr::of(kernel.epilogue.dtype(), Term::Load(Access { buffer: old, ..kernel.output.clone() }))
}
