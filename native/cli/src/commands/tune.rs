//! `weft tune`: measures other tilings for the matmuls and convs of a model, and keeps those that are faster.

use serde::Serialize;
use serde_json::json;
use tensorweft::internal::kernels::search;
use tensorweft::internal::tuned;
use tensorweft::{AsDevice, Device, Result};

use super::bench::{self, Subject, caveat};
use crate::console::{self, counted, table};
use crate::device::with_device_keys;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
}

#[derive(Serialize)]
struct Tuned {
    product: String,
    /// The tilings that gave other code than the usual one.
    tried: usize,
    wrong: Vec<String>,
    tiling: Option<String>,
    usual_ms: f64,
    ms: f64,
}

/// Whether every tiling gave the right answer.
pub fn execute(Args { subject }: Args, json: bool) -> Result<bool> {
    let (device, tf32) = (subject.device.open()?, subject.device.tf32);
    let (mut products, mut file) = (Vec::new(), None);
    if let Some(tuning) = device.handle().tuning() {
        let path = tuned::path(device.info(), tf32)?;
        let (ran, met) = tuning.gemms_of(|| bench::run_briefly(subject, &device));
        ran?;
        for (number, (name, product)) in (1..).zip(&met) {
            console::note(format_args!("{number} of {}: {name}", met.len()));
            let found = search(&device, tuning, name, product).map_err(|error| error.at(name))?;
            // Each is saved at once, so that a search that is stopped keeps what it has found.
            tuned::save(&path, device.info(), name, found.tiling)?;
            products.push(Tuned {
                product: name.clone(),
                tried: found.tried,
                wrong: found.wrong.iter().map(ToString::to_string).collect(),
                tiling: found.tiling.map(|tiling| tiling.to_string()),
                usual_ms: found.usual_ms,
                ms: found.ms,
            });
        }
        file = (!met.is_empty()).then(|| path.display().to_string());
    }
    match json {
        true => console::print_json(&with_device_keys(json!({"products": products, "file": file}), &device))?,
        false => console::print(&lines(&device, &products, file))?,
    }
    Ok(products.iter().all(|product| product.wrong.is_empty()))
}

fn lines(device: &Device, products: &[Tuned], file: Option<String>) -> Vec<String> {
    let Some(file) = file else {
        return vec![format!("nothing to tune on {device}: only a GPU's matmuls and convs have a choice of tilings")];
    };
    let heading = ["usual ms", "ms", "tried", "tiling", "product"].map(String::from);
    let row = |Tuned { product, tried, tiling, usual_ms, ms, .. }: &Tuned| {
        let tiling = tiling.as_deref().unwrap_or("usual").into();
        [format!("{usual_ms:.4}"), format!("{ms:.4}"), tried.to_string(), tiling, product.clone()]
    };
    let mut lines = vec![format!("device: {device}{}", caveat(device))];
    lines.extend(table([heading].into_iter().chain(products.iter().map(row)), &[0, 1, 2]));
    for Tuned { product, wrong, .. } in products.iter().filter(|product| !product.wrong.is_empty()) {
        lines.push(format!("WRONG, and not used: {} for {product}", wrong.join(", ")));
    }
    let faster = products.iter().filter(|product| product.tiling.is_some()).count();
    lines.push(format!("{faster} of {} got a faster tiling; kept in {file}", counted(products.len(), "product")));
    lines
}
