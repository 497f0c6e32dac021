//! Prints RADV's statistics for each WGSL file that is named, as a JSON list. `benches/instructions.py` calls it.

#![allow(unsafe_code)]

use std::process::ExitCode;

use serde_json::{Value, json};
use tensorweft_radv::{FAMILY, Radv, Result};

fn compile_all() -> Result<Value> {
    // SAFETY: this program has one thread so far.
    let radv = unsafe { Radv::open()? };
    let mut kernels = Vec::new();
    for file in std::env::args().skip(1) {
        let source = std::fs::read_to_string(&file).map_err(|error| format!("{file}: {error}"))?;
        let statistics = radv.compile(&source).map_err(|error| format!("{file}: {error}"))?;
        kernels.push(json!({"file": file, "target": FAMILY, "statistics": statistics}));
    }
    Ok(kernels.into())
}

fn main() -> ExitCode {
    match compile_all() {
        Ok(kernels) => {
            println!("{kernels}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
