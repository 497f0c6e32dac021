//! Connects the ranks' cards through NCCL or RCCL, if every rank can. Otherwise all of them sum through the host.

use std::sync::Arc;

use tensorweft_compiler::Data;
use tensorweft_driver::{Collectives, Ring};
use tensorweft_graph::Array;
use tensorweft_runtime::DeviceHandle;
use tensorweft_train::ranks::{Fabric, Group};

use crate::{Error, Result};

struct Cards(Arc<Ring>);

impl Fabric for Cards {
    fn sum(&self, bucket: &Data) -> Result<Box<dyn FnOnce() -> Result<()> + Send>> {
        self.0.sum(bucket)
    }

    fn abort(&self) {
        self.0.abort();
    }
}

/// With the way that gradients will take, in words.
pub fn connect(group: &Group, device: &DeviceHandle) -> Result<(Option<Box<dyn Fabric>>, String)> {
    match try_to_connect(group, device) {
        Ok((cards, name)) => Ok((Some(Box::new(cards)), format!("gradients are summed by {name}, from card to card"))),
        Err(error) if !group.has_failed_together() => Err(error),
        Err(_) if device.id() == "cpu" => Ok((None, "gradients are summed by MPI".into())),
        Err(why) => Ok((None, format!("gradients are staged through the host and summed by MPI: {}", why.message()))),
    }
}

fn try_to_connect(group: &Group, device: &DeviceHandle) -> Result<(Cards, String)> {
    let (rank, count) = (group.rank, group.count);
    let found =
        Array::from_vec(vec![1.0, rank as f32], &[2]).and_then(|array| device.upload(&array)).and_then(|trial| {
            let other = || Err(Error::unsupported(format!("{} is reached through neither CUDA nor ROCm", device.id())));
            Ok((Collectives::for_card_of(&trial).unwrap_or_else(other)?, trial))
        });
    let (library, trial) = group.agree("loading NCCL", found)?;
    let (name, names) = (library.name.clone(), group.texts(&library.name)?);
    let invitation = match names.iter().find(|other| **other != name) {
        Some(other) => Err(Error::unsupported(format!("some ranks have {name}, and some {other}"))),
        None if rank == 0 => library.invitation(),
        None => Ok(Vec::new()),
    };
    let invitation = group.broadcast(group.agree("inviting the cards", invitation)?, 0)?;
    // On the group's thread, so that a rank which never comes is noticed.
    let ring = group.wait(group.start(move |_| Ok(library.connect(&invitation, rank, count)))?)?;
    let opened = ring.as_ref().ok().cloned();
    let checked = group.agree("connecting the cards", ring).and_then(|ring| check(group, &ring, &trial).map(|()| ring));
    Ok((Cards(checked.inspect_err(|_| opened.iter().for_each(|ring| ring.abort()))?), name))
}

/// A first sum, whose answer is known.
fn check(group: &Group, ring: &Arc<Ring>, trial: &Data) -> Result<()> {
    let sum = ring.sum(trial)?;
    let outcome = group.wait(group.start(|_| Ok(sum()))?)?.and_then(|()| {
        let found = pollster::block_on(trial.read())?.to_vec::<f32>()?;
        let count = group.count as f32;
        // Among thousands of ranks, the sum of their numbers is rounded.
        let right = found[0] == count && (found[1] - count * (count - 1.0) / 2.0).abs() <= found[1] * 1e-5;
        if right { Ok(()) } else { Err(Error::unsupported(format!("a trial sum between the cards gave {found:?}"))) }
    });
    group.agree("a trial sum", outcome)
}
