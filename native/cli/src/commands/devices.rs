//! `weft devices`.

use serde_json::{Value, json};
use tensorweft::{Device, DeviceInfo, Result};

use crate::console::{note, print, print_json, table};

pub fn execute(json: bool) -> Result<()> {
    let devices = Device::list()?;
    if json {
        print_json(&json!({"devices": devices.iter().map(document).collect::<Value>()}))?;
    } else {
        print(&table(devices.iter().map(row), &[]))?;
    }
    if devices.iter().all(|device| device.id == "cpu" || device.software) {
        note("no hardware GPU was found; `weft doctor` says why");
    }
    Ok(())
}

pub fn document(device: &DeviceInfo) -> Value {
    json!({
        "id": device.id,
        "other_ids": device.other_ids,
        "name": device.name,
        "software": device.software,
        "memory_bytes": device.memory_bytes,
        "pci_id": device.pci_id,
        "architecture": device.architecture,
        "compute_capability": device.compute_capability.map(|(major, minor)| format!("{major}.{minor}")),
        "driver": device.driver,
        "features": device.features,
        "details": device.details,
    })
}

pub fn row(device: &DeviceInfo) -> [String; 3] {
    let software = if device.software { "software adapter; " } else { "" };
    let also = if device.other_ids.is_empty() { "".into() } else { format!("; also {}", device.other_ids.join(", ")) };
    [device.id.clone(), device.name.clone(), format!("{software}{}{also}", device.details)]
}
