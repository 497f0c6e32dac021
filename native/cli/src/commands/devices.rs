//! `weft devices`.

use serde_json::{Value, json};
use tensorweft::{Device, DeviceInfo, Result};

use crate::console::{print, print_json, table};

pub fn execute(json: bool) -> Result<()> {
    let devices = Device::list()?;
    if json {
        let entry = |d: &DeviceInfo| json!({"id": d.id, "name": d.name, "software": d.software, "details": d.details});
        return print_json(&json!({"devices": devices.iter().map(entry).collect::<Value>()}));
    }
    let row = |DeviceInfo { id, name, software, details, .. }| {
        [id, name, if software { format!("software adapter; {details}") } else { details }]
    };
    print(&table(devices.into_iter().map(row), &[]))
}
