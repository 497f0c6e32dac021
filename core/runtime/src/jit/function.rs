//! A function that is traced when it is called. Sizes that change from call to call become symbols.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{Data, Launch};
use tensorweft_graph::{Guard, InputSpec, Result, Sizes, TensorType};

use super::cell::{Cell, Loan};
use crate::cache::Variants;
use crate::signature::{bind_types, generalised};
use crate::tensor::{self, Trace, TraceKind, with_example_sizes};
use crate::{DeviceHandle, DonatingProgram, Tensor, lock};

/// The traces of one function.
#[derive(Default)]
pub struct Jitted(Mutex<Variants<Traced>>);

/// One trace, compiled.
pub struct Traced {
    specs: Vec<InputSpec>,
    /// Whether it has no symbols.
    is_exact: bool,
    argument_devices: Vec<String>,
    device: DeviceHandle,
    step: DonatingProgram,
    /// By result, and then by update.
    is_complex: Vec<bool>,
    /// What the function gave beside its results, for its language to put them back together.
    pub layout: usize,
}

/// What a function gives as it is traced.
pub struct Returned {
    pub results: Vec<Tensor>,
    pub layout: usize,
    /// The next values of some of its variables, which are its first arguments, each with its position.
    pub updates: Vec<(usize, Tensor)>,
}

impl Jitted {
    /// The trace that serves `arguments`, for which `function` is called if there is none yet. `None` if they or its
    /// results belong to an outer trace, which has to see the function's ops.
    pub async fn traced(
        &self,
        arguments: &[Tensor],
        mut function: impl FnMut(&[Tensor]) -> Result<Returned>,
    ) -> Result<Option<Arc<Traced>>> {
        if arguments.iter().any(tensor::is_traced) {
            return Ok(None);
        }
        let types = arguments.iter().map(tensor::ty).collect::<Result<Vec<TensorType>>>()?;
        let fits = |traced: &Traced| {
            traced.argument_devices.iter().cloned().eq(arguments.iter().map(tensor::device_id))
                && bind_types(&traced.specs, &types).is_some_and(|sizes| traced.step.program.accepts(&sizes))
        };
        // A program for these very sizes is the faster, since only fixed sizes get split-K.
        for wanted in [true, false] {
            let found = |traced: &Arc<Traced>| (traced.is_exact == wanted && fits(traced)).then(|| traced.clone());
            if let Some(found) = lock(&self.0).find(found) {
                return Ok(Some(found));
            }
        }
        let exact: Vec<InputSpec> = types.iter().cloned().map(InputSpec::Type).collect();
        let general = lock(&self.0).iter().next().and_then(|latest| generalised(&latest.specs, &exact));
        let mut traced = None;
        if let Some(specs) = general
            && let Some(sizes) = bind_types(&specs, &types)
        {
            // An error that is not due to the symbols comes again.
            traced = trace_at(specs, sizes, arguments, &mut function).await.ok().flatten().filter(fits);
        }
        if traced.is_none() {
            traced = trace_at(exact, Sizes::new(), arguments, &mut function).await?;
        }
        Ok(traced.map(Arc::new).inspect(|traced| lock(&self.0).insert(traced.clone())))
    }
}

async fn trace_at(
    specs: Vec<InputSpec>,
    sizes: Sizes,
    arguments: &[Tensor],
    function: &mut dyn FnMut(&[Tensor]) -> Result<Returned>,
) -> Result<Option<Traced>> {
    let trace = Trace::new(TraceKind::Jit);
    let is_exact = sizes.is_empty();
    let mut placeholders = Vec::new();
    let (returned, assumed) = with_example_sizes(sizes, || {
        let placeholder = |(spec, argument): (&InputSpec, _)| trace.symbolic(spec.ty(), tensor::device_of(argument));
        placeholders.extend(specs.iter().zip(arguments).map(placeholder));
        function(&placeholders)
    });
    let Returned { mut results, layout, updates } = returned?;
    let (replaced, updates): (Vec<_>, Vec<_>) = updates.into_iter().unzip();
    results.extend(updates);
    if results.iter().any(|result| trace.is_inside_that_of(result)) {
        return Ok(None);
    }
    let device = results.iter().chain(arguments).find_map(tensor::device_of).map_or_else(DeviceHandle::cpu, Ok)?;
    let mut graph = trace.graph(&placeholders.iter().collect::<Vec<_>>(), &results.iter().collect::<Vec<_>>()).await?;
    for guard in assumed {
        _ = match guard {
            Guard::Zero(difference) => graph.assume_equal(&difference, &0.into()),
            Guard::NonNegative(difference) => graph.assume_at_most(&0.into(), &difference),
        };
    }
    let step = DonatingProgram::compile(graph, replaced, &device).await?;
    let argument_devices = arguments.iter().map(tensor::device_id).collect();
    let is_complex = results.iter().map(Tensor::is_complex).collect();
    Ok(Some(Traced { specs, is_exact, argument_devices, device, step, is_complex, layout }))
}

async fn inputs_of(arguments: &[Tensor]) -> Result<Vec<Data>> {
    let mut inputs = Vec::new();
    for argument in arguments {
        inputs.push(tensor::stored_data(argument).await?);
    }
    Ok(inputs)
}

impl Traced {
    /// Times each launch of a run, whose results are dropped.
    pub async fn profile(&self, arguments: &[Tensor]) -> Result<Vec<(Launch, Duration)>> {
        self.step.profile(inputs_of(arguments).await?).await
    }

    /// Updates the `variables`, each of which is a different one, and gives the results. After an error they are as they
    /// were, unless the device has failed.
    pub async fn run(&self, variables: &[Arc<Cell>], arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let values: Vec<Tensor> = variables.iter().map(|variable| variable.get()).collect::<Result<_>>()?;
        let mut inputs = inputs_of(&values).await?;
        inputs.extend(inputs_of(arguments).await?);
        drop(values);
        let DonatingProgram { replaced, is_in_place, .. } = &self.step;
        let (results, updates) = self.is_complex.split_at(self.is_complex.len() - replaced.len());
        let loan = Loan::default();
        let outputs = if *is_in_place {
            replaced.iter().for_each(|&position| variables[position].lend(&loan));
            // With no pause, at which the caller could give the run up or read a variable.
            at_once(self.step.run(&mut Vec::from_iter(&mut inputs)))
        } else {
            Ok(self.step.run(&mut Vec::from_iter(&mut inputs)).await?)
        };
        for (&position, &is_complex) in replaced.iter().zip(updates) {
            variables[position].set(self.tensor_of(inputs[position].clone(), is_complex));
        }
        Ok(outputs?.into_iter().zip(results).map(|(data, &is_complex)| self.tensor_of(data, is_complex)).collect())
    }

    fn tensor_of(&self, data: Data, is_complex: bool) -> Tensor {
        let stored = tensor::computed(data, &self.device);
        if is_complex { stored.view_as_complex() } else { stored }
    }
}
