//! `weft`: runs, inspects, checks and times models from a shell.
//!
//! This crate turns files, images and text into tensors, and results into reports. It holds no kernels and no passes.
//! Its flags, exit statuses and JSON keys are public, and are described in `docs/command.md`.

#[cfg(target_os = "linux")]
mod abort;
mod commands;
mod console;
mod counts;
mod cpu_time;
mod device;
mod inputs;
mod interpret;
mod model;
mod overwrite;
mod ranks;
mod timeout;
mod tolerance;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use tensorweft::{ErrorKind, Result};

use crate::commands::{
    bench, check, compare, completions, devices, doctor, generate, inspect, ops, pipeline, run, selftest, train, tune,
};

const COMPARISON_FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
const NO_DEVICE: u8 = 3;
/// What a shell reports of a process that SIGTERM ended.
const INTERRUPTED: u8 = 143;

const AFTER_HELP: &str = "\
Examples:
  weft pipeline automatic-speech-recognition openai/whisper-tiny talk.wav
  weft run hf:Xenova/all-MiniLM-L6-v2 --text \"A cat sleeps.\" --text \"A kitten naps.\"
  weft run resnet50.onnx --input cat.jpg --output logits.npz
  weft generate smollm2/ --prompt \"What is the capital of France?\"
  weft bench resnet50.onnx --runs 20 --profile
  weft bench matmul --size 4096 --precision f16
  weft train digits.onnx --data mnist.npz --epochs 8 --logdir logs --save trained.onnx
  weft doctor --require cuda

Exit status: 0 fine, 1 a comparison failed, 2 bad input, bad usage or the --timeout, 3 the device is absent or it or a rank was lost, 143 a signal stopped training.";

/// Run, train, inspect, check and time ONNX and TensorFlow models on the CPU or a GPU
#[derive(Parser)]
#[command(name = "weft", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true, help_heading = "Report")]
    json: bool,
    /// End with status 2 if the command has not finished by then
    #[arg(long, global = true, value_name = "SECONDS", value_parser = timeout::parse, help_heading = "Any command")]
    timeout: Option<Duration>,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices of this machine
    Devices,
    /// Say of each back end that it is usable, or why not and what to do
    Doctor(doctor::Args),
    /// Hold every kind of kernel on a device to the reference
    Selftest(selftest::Args),
    /// Get an answer from a text, a picture or a recording, with a model from the Hugging Face hub or a folder
    Pipeline(pipeline::Args),
    /// Run a model once and show its outputs
    Run(run::Args),
    /// Continue a text with a language model, or get a chat model's answer
    Generate(generate::Args),
    /// Train a classifier's weights, and save it as ONNX
    Train(train::Args),
    /// Show a model's inputs, outputs, ops and plan, or write its kernels' source
    Inspect(inspect::Args),
    /// Compare models' outputs with expected ones, in the ONNX test-data layout
    Check(check::Args),
    /// Time a model or a built-in workload
    Bench(bench::Args),
    /// Find and keep the fastest tilings of a model's matmuls and convs on a GPU
    Tune(tune::Args),
    /// Name the first node whose values differ between two devices
    Compare(compare::Args),
    /// List the ONNX ops that a model may use, with their attributes
    Ops,
    /// Print the script that lets a shell complete weft's commands and flags
    Completions(completions::Args),
}

/// With no desktop session, Mesa's layer for picking the display's GPU has nothing to do, and prints false errors.
#[allow(unsafe_code)]
fn quiet_headless_mesa() {
    let wanted = ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    if cfg!(target_os = "linux") && wanted.iter().all(|name| std::env::var_os(name).is_none()) {
        // SAFETY: `main` calls this first, so there is no other thread to read the environment.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

fn main() -> ExitCode {
    quiet_headless_mesa();
    #[cfg(target_os = "linux")]
    abort::report_as_a_lost_device();
    let Cli { command, json, timeout } = Cli::parse();
    tensorweft::redirect_notes(|text| console::rank_note(text));
    timeout.into_iter().for_each(timeout::exit_after);
    let agreed = match command {
        Command::Devices => devices::execute(json).map(|()| true),
        Command::Doctor(args) => doctor::execute(&args, json).map(|()| true),
        Command::Selftest(args) => selftest::execute(&args, json),
        Command::Pipeline(args) => pipeline::execute(&args, json).map(|()| true),
        Command::Run(args) => run::execute(&args, json).map(|()| true),
        Command::Inspect(args) => inspect::execute(&args, json).map(|()| true),
        Command::Generate(args) => generate::execute(&args, json).map(|()| true),
        Command::Train(args) => return ranks::run(|ranks| train::execute(&args, ranks, json).map(|()| true)).into(),
        Command::Compare(args) => compare::execute(&args, json),
        Command::Ops => ops::execute(json).map(|()| true),
        Command::Completions(args) => completions::execute(&args, json).map(|()| true),
        Command::Check(args) => check::execute(&args, json),
        Command::Bench(args) if args.trains() => {
            return ranks::run(|ranks| bench::execute(&args, Some(ranks), json)).into();
        }
        Command::Bench(args) => bench::execute(&args, None, json),
        Command::Tune(args) => tune::execute(args, json),
    };
    reported(agreed).into()
}

/// Prints the error, if there is one, and gives the exit status.
fn reported(agreed: Result<bool>) -> u8 {
    status_of(&agreed.inspect_err(console::error))
}

fn status_of(agreed: &Result<bool>) -> u8 {
    match agreed.as_ref().map_err(|error| error.kind()) {
        Ok(true) => 0,
        Ok(false) => COMPARISON_FAILED,
        Err(ErrorKind::DeviceUnavailable) => NO_DEVICE,
        Err(ErrorKind::Interrupted) => INTERRUPTED,
        Err(_) => BAD_INPUT,
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
