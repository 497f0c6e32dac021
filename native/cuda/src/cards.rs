//! Lists the cards. This makes no context, so it takes no memory on any of them.

#![allow(unsafe_code)]

use cudarc::driver::sys::CUdevice_attribute::*;
use tensorweft_driver::{Card, text_in};
use tensorweft_graph::Result;

use crate::api::{Api, Fault, call};
use crate::diagnosis::{Symptom, cuda_version};

/// What a card has from each compute capability on.
const FEATURES: [((u32, u32), &str); 4] =
    [((7, 5), "f16 tensor cores"), ((8, 0), "bf16 tensor cores"), ((8, 0), "tf32"), ((8, 0), "async copies")];

/// The cards that `CUDA_VISIBLE_DEVICES` leaves visible. With none, the error has the reason and the remedy.
pub fn cards() -> Result<Vec<Card>> {
    let (api, mut count) = (Api::get()?, 0);
    // SAFETY: the pointer is to a local.
    unsafe { call!(api, cuDeviceGetCount(&raw mut count)) }.map_err(Symptom::from)?;
    if count <= 0 {
        return Err(Symptom::NoCard.into());
    }
    Ok((0..count).map(|ordinal| describe(api, ordinal)).collect::<Result<_, _>>().map_err(Symptom::from)?)
}

fn describe(api: &Api, ordinal: i32) -> Result<Card, Fault> {
    let (mut device, mut memory, mut major, mut minor) = (0, 0, 0, 0);
    let (mut name, mut pci_id) = ([0u8; 256], [0u8; 32]);
    // SAFETY: each pointer is to a local, and each length is its buffer's.
    unsafe {
        call!(api, cuDeviceGet(&raw mut device, ordinal))?;
        call!(api, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        call!(api, cuDeviceGetPCIBusId(pci_id.as_mut_ptr().cast(), pci_id.len() as i32, device))?;
        call!(api, cuDeviceTotalMem_v2(&raw mut memory, device))?;
        call!(api, cuDeviceGetAttribute(&raw mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))?;
        call!(api, cuDeviceGetAttribute(&raw mut minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))?;
    }
    let capability = (major as u32, minor as u32);
    Ok(Card {
        ordinal: ordinal as usize,
        name: text_in(&name),
        memory_bytes: memory as u64,
        pci_id: text_in(&pci_id).to_lowercase(),
        architecture: format!("sm_{major}{minor}"),
        compute_capability: Some(capability),
        driver: cuda_version(api.version),
        features: FEATURES.iter().filter(|(since, _)| capability >= *since).map(|(_, name)| name.to_string()).collect(),
    })
}
