//! One module for each subcommand.

pub mod bench;
pub mod check;
pub mod compare;
pub mod completions;
pub mod devices;
pub mod doctor;
pub mod generate;
pub mod inspect;
pub mod ops;
pub mod run;
pub mod selftest;
pub mod train;
pub mod tune;

use tensorweft::internal::arrays::{Array, to_arrays};
use tensorweft::{Result, Session, Tensor};

/// Runs once, and brings the outputs to the host.
fn run_to_host(session: &Session, inputs: &[(String, Tensor)]) -> Result<Vec<(String, Array)>> {
    let outputs = session.run(inputs.iter().map(|(name, input)| (name, input)))?;
    let (names, tensors): (Vec<String>, Vec<Tensor>) = outputs.into_iter().unzip();
    Ok(names.into_iter().zip(pollster::block_on(to_arrays(&tensors))?).collect())
}
