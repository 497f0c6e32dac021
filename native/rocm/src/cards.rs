//! Lists the cards.

#![allow(unsafe_code)]

use tensorweft_driver::{Card, text_in};
use tensorweft_graph::Result;
use tensorweft_kernels::HipTarget;

use crate::api::{ATTRIBUTE_INTEGRATED, ATTRIBUTE_MULTIPROCESSOR_COUNT, ATTRIBUTE_WARP_SIZE, Api, Fault, call};
use crate::diagnosis::Symptom;

/// The cards that `ROCR_VISIBLE_DEVICES` and `HIP_VISIBLE_DEVICES` leave visible. With none, the error has the reason
/// and the remedy.
pub fn cards() -> Result<Vec<Card>> {
    let (api, mut count) = (Api::get()?, 0);
    // SAFETY: the pointer is to a local.
    unsafe { call!(api, hipGetDeviceCount(&raw mut count)) }.map_err(Symptom::from)?;
    if count <= 0 {
        return Err(Symptom::NoCard.into());
    }
    Ok((0..count).map(|ordinal| describe(api, ordinal)).collect::<Result<_, _>>().map_err(Symptom::from)?)
}

pub(crate) fn target(api: &Api, ordinal: i32, gfx: &str) -> Result<HipTarget, Fault> {
    let cores = attribute(api, ordinal, ATTRIBUTE_MULTIPROCESSOR_COUNT).ok();
    Ok(HipTarget { gfx: gfx.into(), wave: attribute(api, ordinal, ATTRIBUTE_WARP_SIZE)?, matrix: true, cores })
}

fn attribute(api: &Api, ordinal: i32, attribute: i32) -> Result<u32, Fault> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(api, hipDeviceGetAttribute(&raw mut value, attribute, ordinal)) }?;
    Ok(value as u32)
}

fn describe(api: &Api, ordinal: i32) -> Result<Card, Fault> {
    let (mut name, mut pci_id, mut memory) = ([0u8; 256], [0u8; 32], 0);
    // SAFETY: each pointer is to a local, and each length is its buffer's.
    unsafe {
        call!(api, hipDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, ordinal))?;
        call!(api, hipDeviceGetPCIBusId(pci_id.as_mut_ptr().cast(), pci_id.len() as i32, ordinal))?;
        call!(api, hipDeviceTotalMem(&raw mut memory, ordinal))?;
    }
    // Code that is compiled for the bare target runs with its features on or off.
    let architecture = api.target_id(ordinal)?.split(':').next().unwrap_or_default().to_owned();
    // The runtime has no name for a card that is missing from its list of products.
    let name = Some(text_in(&name)).filter(|name| !name.is_empty()).unwrap_or_else(|| format!("AMD {architecture}"));
    let target = target(api, ordinal, &architecture)?;
    Ok(Card {
        ordinal: ordinal as usize,
        name,
        memory_bytes: memory as u64,
        pci_id: text_in(&pci_id).to_lowercase(),
        architecture,
        compute_capability: None,
        cores: target.cores,
        integrated: attribute(api, ordinal, ATTRIBUTE_INTEGRATED).is_ok_and(|value| value != 0),
        driver: format!("ROCm {}.{}", api.version.0, api.version.1),
        features: [format!("wave{}", target.wave)]
            .into_iter()
            .chain(target.matrix_instructions().map(String::from))
            .collect(),
    })
}
