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
pub mod pipeline;
pub mod run;
pub mod selftest;
pub mod train;
pub mod tune;

use tensorweft::{Outputs, Result, Session, Tensor};

/// Runs once, and brings the outputs to the host.
fn run_to_host(session: &Session, inputs: &[(String, Tensor)]) -> Result<Outputs> {
    session.run(inputs.iter().map(|(name, input)| (name, input)))?.into_host()
}
