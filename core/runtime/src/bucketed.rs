//! A program that hands over each output as soon as it is done, so that the caller can send it while the rest is
//! computed.
//!
//! The plan is cut after fusion, so the pieces have the kernels and the layouts that the whole would have. What one
//! piece leaves for another lies in buffers that all of them take as inputs, and that are kept from run to run.

use tensorweft_compiler::{Data, Executable, Plan, Role, Stage};
use tensorweft_graph::{DType, Graph, Result, Sizes};

use crate::indices::{self, IndexChecks};
use crate::{DeviceHandle, Program};

/// It has no symbolic dims, and its outputs are vectors.
pub struct BucketedProgram {
    device: DeviceHandle,
    form: Form,
    /// How many are the caller's. The checks may add one.
    outputs: usize,
    index_checks: IndexChecks,
}

enum Form {
    /// One for each output, with the dtype and length of the buffers between them, of which the outputs are the first.
    Pieces { pieces: Vec<Box<dyn Executable>>, between: Vec<(DType, usize)>, held: Vec<Data> },
    /// Some op runs on the host, so the outputs all come at the end.
    Whole(Program),
}

impl BucketedProgram {
    pub fn compile(graph: Graph, device: &DeviceHandle) -> Result<Self> {
        let outputs = graph.outputs.len();
        let (graph, index_checks) = IndexChecks::take_from(graph)?;
        let stages = tensorweft_compiler::compile(graph.clone(), &*device.backend, &*device.host, true)?;
        let form = match &stages[..] {
            [Stage { body, inputs, on_host: false, .. }] if inputs.iter().copied().eq(0..graph.inputs().len()) => {
                let (plans, between) = cut(body, inputs.len())?;
                let pieces = plans.into_iter().map(|plan| device.backend.load(plan)).collect::<Result<_>>()?;
                Form::Pieces { pieces, between, held: Vec::new() }
            }
            _ => Form::Whole(Program::compile(graph, device, true)?),
        };
        Ok(Self { device: device.clone(), form, outputs, index_checks })
    }

    /// Gives `take` each output in turn, on the device. It may change one in place, and the next run overwrites them.
    pub fn run(&mut self, inputs: Vec<Data>, mut take: impl FnMut(&Data) -> Result<()>) -> Result<()> {
        let (sizes, mut unread, mut outputs) = (Sizes::new(), Vec::new(), Vec::new());
        self.index_checks.check_inputs(&inputs, &sizes, |_| None, &mut unread)?;
        let count = self.outputs;
        self.run_pieces(inputs, |output| {
            outputs.push(output.clone());
            if outputs.len() <= count { take(output) } else { Ok(()) }
        })?;
        unread.extend(self.index_checks.take_findings(&mut outputs, &sizes));
        pollster::block_on(indices::verify(unread))
    }

    fn run_pieces(&mut self, inputs: Vec<Data>, mut take: impl FnMut(&Data) -> Result<()>) -> Result<()> {
        let backend = &self.device.backend;
        let on_device = |data: Data| match &data {
            Data::Device(resident) if backend.holds(&**resident) => Ok(data),
            _ => backend.upload(&pollster::block_on(data.read())?),
        };
        match &mut self.form {
            Form::Whole(program) => {
                pollster::block_on(program.run(inputs))?.into_iter().try_for_each(|output| take(&on_device(output)?))
            }
            Form::Pieces { pieces, between, held } => {
                for &(dtype, len) in &between[held.len()..] {
                    held.push(backend.allocate(dtype, &[len])?);
                }
                let inputs = inputs.into_iter().map(on_device).chain(held.iter().cloned().map(Ok));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                pieces.iter().zip(held).try_for_each(|(piece, output)| {
                    piece.run(&Sizes::new(), &inputs)?;
                    take(output)
                })
            }
        }
    }

    /// Frees the buffers between the pieces until the next run.
    pub fn rest(&mut self) {
        if let Form::Pieces { held, .. } = &mut self.form {
            held.clear();
        }
    }
}

/// By kernel, the first output that cannot be had without it.
fn first_needs(plan: &Plan) -> Vec<usize> {
    let last = plan.outputs.len() - 1;
    let output = |role: &Role| if let Role::Output(position) = role { *position } else { last };
    // By buffer, the earliest piece among the later kernels that use it, and among those that write it.
    let mut used: Vec<usize> = plan.buffers.iter().map(|buffer| output(&buffer.role)).collect();
    let (mut written, mut pieces) = (vec![last; used.len()], vec![0; plan.kernels.len()]);
    for (kernel, piece) in plan.kernels.iter().zip(&mut pieces).rev() {
        let reads = kernel.reads();
        let output = kernel.output.buffer.0;
        *piece = reads.iter().map(|buffer| written[buffer.0]).fold(used[output], usize::min);
        (used[output], written[output]) = (*piece, *piece);
        reads.iter().for_each(|buffer| used[buffer.0] = used[buffer.0].min(*piece));
    }
    pieces
}

type Cut = (Vec<Plan>, Vec<(DType, usize)>);

/// A plan for each output, and the buffers that they take after the `inputs`.
fn cut(plan: &Plan, inputs: usize) -> Result<Cut> {
    let mut pieces = vec![Plan::default(); plan.outputs.len()];
    let mut users = vec![Vec::new(); plan.buffers.len()];
    for (kernel, piece) in plan.kernels.iter().zip(first_needs(plan)) {
        kernel.reads().into_iter().chain([kernel.output.buffer]).for_each(|buffer| users[buffer.0].push(piece));
        pieces[piece].kernels.push(kernel.clone());
    }
    let mut between = vec![(DType::F32, 0); pieces.len()];
    for (buffer, users) in plan.buffers.iter().zip(users) {
        let mut buffer = buffer.clone();
        let position = match buffer.role {
            Role::Output(position) => Some(position),
            Role::Temporary if users.iter().any(|&user| user != users[0]) => Some(between.len()),
            _ => None,
        };
        if let Some(position) = position {
            between.resize(between.len().max(position + 1), (DType::F32, 0));
            between[position] = (buffer.dtype, buffer.len.size_at(&Sizes::new())?);
            buffer.role = Role::Input(inputs + position);
        }
        for (number, piece) in pieces.iter_mut().enumerate() {
            let role = if users.contains(&number) { buffer.role.clone() } else { Role::Unused };
            piece.buffers.push(tensorweft_compiler::Buffer { role, ..buffer.clone() });
        }
    }
    Ok((pieces, between))
}

#[cfg(test)]
mod tests {
    use tensorweft_graph::{Array, MapOp, TensorType, dims};

    use super::*;

    /// `x·x`, which both outputs need, then its double, and `x·x·x`.
    fn powers() -> Result<Graph> {
        let mut graph = Graph::new();
        let x = graph.input(TensorType::new(DType::F32, dims(&[2, 2])));
        let square = graph.matmul(x, x)?;
        let cube = graph.matmul(square, x)?;
        let double = graph.map(MapOp::Add, &[square, square])?;
        graph.outputs = vec![graph.reshape(double, &dims(&[4]))?, graph.reshape(cube, &dims(&[4]))?];
        Ok(graph)
    }

    #[test]
    fn an_output_is_handed_over_before_the_next_is_computed() -> Result<()> {
        let mut program = BucketedProgram::compile(powers()?, &DeviceHandle::cpu()?)?;
        let x = |scale: f32| Array::from_vec([1.0, 2.0, 3.0, 4.0].map(|value| value * scale).to_vec(), &[2, 2]);
        let read = |data: &Data| pollster::block_on(data.read())?.to_vec::<f32>();
        let mut outputs = Vec::new();
        program.run(vec![Data::Host(x(0.0)?)], |output| {
            outputs.push(output.clone());
            Ok(())
        })?;
        let mut seen = Vec::new();
        program.run(vec![Data::Host(x(1.0)?)], |_| {
            seen.push([read(&outputs[0])?, read(&outputs[1])?]);
            Ok(())
        })?;
        let (double, cube) = (vec![14.0, 20.0, 30.0, 44.0], vec![37.0, 54.0, 81.0, 118.0]);
        assert_eq!(seen, [[double.clone(), vec![0.0; 4]], [double, cube]]);
        Ok(())
    }
}
