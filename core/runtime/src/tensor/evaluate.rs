//! Gives tensors their values.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{Data, Varying};
use tensorweft_graph::{Array, Graph, Result};

use super::expression::Expression;
use super::record::{MAX_DEPTH, refuse_complex};
use super::unreadable::{readable, unreadable};
use super::{Inner, State, Tensor, common_device, is_traced};
use crate::{DeviceHandle, Program};

/// What the CPU does in a few milliseconds.
const QUICK_WORK: u64 = 1 << 25;

/// The tensor's value on its device, computing it if need be. It may not be complex.
pub async fn data(tensor: &Tensor) -> Result<Data> {
    refuse_complex(&[tensor])?;
    stored_data(tensor).await
}

/// [`data`], where a complex tensor has a last axis for its parts.
pub async fn stored_data(tensor: &Tensor) -> Result<Data> {
    let inner = readable(tensor)?;
    if let Some(data) = ready(inner) {
        return Ok(data);
    }
    compute(vec![inner.clone()]).await?;
    Ok(ready(inner).expect("it has been computed"))
}

/// [`stored_data`] for a tensor that is unlikely to be used again. It does not keep a value that is computed now, so
/// that the caller may have the memory to itself.
pub async fn take_data(tensor: &Tensor) -> Result<Data> {
    let inner = readable(tensor)?;
    let earlier = inner.application().filter(|application| application.results.get().is_none() && !is_due(tensor));
    let data = stored_data(tensor).await?;
    if let Some(application) = earlier {
        *inner.state() = State::Pending(application, 0);
    }
    Ok(data)
}

/// Computes `tensors`, which are on one device, with one program.
pub async fn compute_together(tensors: &[&Tensor]) -> Result<()> {
    compute(tensors.iter().map(|tensor| readable(tensor).cloned()).collect::<Result<_>>()?).await
}

/// Whether it is best computed now: it ends a long chain, reads memory that may change, or may fail for its values.
pub fn is_due(tensor: &Tensor) -> bool {
    let Ok(inner) = tensor.inner() else { return false };
    let is_due = matches!(&*inner.state(), State::Pending(application, _)
        if !application.is_abstract && application.depth >= MAX_DEPTH);
    is_due && !is_traced(tensor)
}

/// Whether it is sure to be computed and read before anyone would want to interrupt that.
pub fn is_quick(tensor: &Tensor) -> bool {
    let Ok(inner) = tensor.inner() else { return true };
    let work = match &*inner.state() {
        State::Pending(application, _) => application.work,
        State::Moved(_) => u64::MAX,
        _ => 0,
    };
    work <= QUICK_WORK && inner.device.as_ref().is_none_or(DeviceHandle::is_cpu)
}

fn ready(tensor: &Inner) -> Option<Data> {
    if let State::Ready(data) = &*tensor.state() { Some(data.clone()) } else { None }
}

async fn compute(wanted: Vec<Arc<Inner>>) -> Result<()> {
    // A group that waits for others goes back on the stack, beneath them. The flag says whether it is new work, which
    // should keep what earlier runs went through.
    let mut groups = vec![(wanted, true)];
    while let Some((mut roots, is_new)) = groups.pop() {
        roots.retain(|root| !matches!(*root.state(), State::Ready(_)));
        if let Some(position) = roots.iter().position(|root| root.application().is_none()) {
            let root = roots[position].clone();
            groups.push((roots, is_new));
            groups.extend(settle(&root).await?.map(|source| (vec![source], true)));
            continue;
        }
        if roots.is_empty() {
            continue;
        }
        let device = common_device(&roots)?.map_or_else(DeviceHandle::cpu, Ok)?;
        // A traced tensor has to keep its history.
        let may_keep = |tensor: &Inner| !tensor.is_traced() && (tensor.device.is_some() || device.is_cpu());
        add_siblings(&mut roots, is_new, &may_keep);
        let is_repeat =
            |root: &Arc<Inner>| root.application().is_some_and(|each| each.was_computed.load(Ordering::Relaxed));
        match Expression::of(&roots, &may_keep, is_new && !roots.iter().all(is_repeat)) {
            Ok(mut expression) => {
                let results = expression.run(&device).await?;
                expression.applications.iter().for_each(|each| each.was_computed.store(true, Ordering::Relaxed));
                for (root, data) in roots.iter().zip(results) {
                    *root.state() = State::Ready(data);
                }
            }
            Err(first) => {
                groups.push((roots, is_new));
                groups.push((first.together, false));
                groups.extend(first.singly.into_iter().map(|tensor| (vec![tensor], true)));
            }
        }
    }
    Ok(())
}

/// Gives its value to a tensor that no op makes; or gives the tensor that it waits for.
async fn settle(tensor: &Arc<Inner>) -> Result<Option<Arc<Inner>>> {
    let state = tensor.state().clone();
    let data = match state {
        State::Number(number) => Data::Host(Array::scalar(tensor.dtype, number)),
        State::Moved(source) => {
            let Some(data) = ready(&source) else { return Ok(Some(source)) };
            tensor.device.clone().map_or_else(DeviceHandle::cpu, Ok)?.backend.upload(&data.read().await?)?
        }
        State::Placeholder(_) => return Err(unreadable(tensor)),
        State::Ready(_) | State::Pending(..) => return Ok(None),
    };
    *tensor.state() = State::Ready(data);
    Ok(None)
}

/// The other results of an op come with the same run if it is the host's, or if it is computed a second time.
fn add_siblings(roots: &mut Vec<Arc<Inner>>, is_new: bool, may_keep: &dyn Fn(&Inner) -> bool) {
    let mut done = Vec::new();
    for position in 0..roots.len() {
        let Some(application) = roots[position].application() else { continue };
        let Some(results) = application.results.get().filter(|_| !done.contains(&Arc::as_ptr(&application))) else {
            continue;
        };
        done.push(Arc::as_ptr(&application));
        if !is_new || application.fragment.has_call || application.was_computed.load(Ordering::Relaxed) {
            let is_missing = |result: &Arc<Inner>| !roots.iter().any(|root| Arc::ptr_eq(root, result));
            let waiting = results.iter().filter_map(Weak::upgrade).filter(|result| result.application().is_some());
            let missing: Vec<_> = waiting.filter(|result| may_keep(result) && is_missing(result)).collect();
            roots.extend(missing);
        }
    }
}

pub(crate) fn compiled(graph: Graph, device: &DeviceHandle, varying: Option<Varying>) -> Result<Arc<Program>> {
    device.programs.get_or(graph.clone(), || at_once(Program::compile_varying(graph, device, true, varying)))
}
