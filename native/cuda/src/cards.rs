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

/// Listed for compute capability 9.0, once the driver has its PTX and tensor maps: from CUDA 12.0 on.
pub(crate) const WGMMA: &str = "wgmma";

/// The small Turing chips run `mma.sync` slowly on their f16 units, and only the name tells them from the others.
pub(crate) fn lacks_tensor_cores(name: &str, capability: (u32, u32)) -> bool {
    let is_small = |word: &str| match word.strip_prefix('T').and_then(|number| number.parse::<u32>().ok()) {
        Some(number) => (400..=2000).contains(&number),
        None => word.starts_with("GTX") || word.starts_with("MX") || word == "30HX",
    };
    capability == (7, 5) && name.split_whitespace().any(is_small)
}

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
    let mut cores = 0;
    let (mut name, mut pci_id) = ([0u8; 256], [0u8; 32]);
    // SAFETY: each pointer is to a local, and each length is its buffer's.
    unsafe {
        call!(api, cuDeviceGet(&raw mut device, ordinal))?;
        call!(api, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        call!(api, cuDeviceGetPCIBusId(pci_id.as_mut_ptr().cast(), pci_id.len() as i32, device))?;
        call!(api, cuDeviceTotalMem_v2(&raw mut memory, device))?;
        call!(api, cuDeviceGetAttribute(&raw mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))?;
        call!(api, cuDeviceGetAttribute(&raw mut minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))?;
        call!(api, cuDeviceGetAttribute(&raw mut cores, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device))?;
    }
    let mut integrated = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(api, cuDeviceGetAttribute(&raw mut integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device)) }?;
    let (name, capability) = (text_in(&name), (major as u32, minor as u32));
    let features = if lacks_tensor_cores(&name, capability) { &[][..] } else { &FEATURES };
    let features = features.iter().filter(|(since, _)| capability >= *since).map(|&(_, name)| name);
    let has_wgmma = capability == (9, 0)
        && api.version >= 12_000
        && api.cuTensorMapEncodeTiled.is_some()
        && api.cuTensorMapEncodeIm2col.is_some();
    Ok(Card {
        ordinal: ordinal as usize,
        name,
        memory_bytes: memory as u64,
        pci_id: text_in(&pci_id).to_lowercase(),
        architecture: format!("sm_{major}{minor}"),
        compute_capability: Some(capability),
        cores: u32::try_from(cores).ok(),
        integrated: integrated != 0,
        driver: cuda_version(api.version),
        features: features.chain(has_wgmma.then_some(WGMMA)).map(String::from).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_turing_cards_are_known_by_name() {
        for name in ["GeForce GTX 1650 SUPER", "NVIDIA GeForce MX450", "NVIDIA T400 4GB", "Quadro T2000 with Max-Q"] {
            assert!(lacks_tensor_cores(name, (7, 5)), "{name}");
        }
        for name in ["Tesla T4", "NVIDIA T4G", "Tesla T10", "NVIDIA GeForce RTX 2060", "Quadro RTX 4000", "TITAN RTX"] {
            assert!(!lacks_tensor_cores(name, (7, 5)), "{name}");
        }
        assert!(!lacks_tensor_cores("NVIDIA GeForce MX570", (8, 6)));
    }
}
