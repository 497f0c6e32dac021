//! A card as its vendor's driver describes it.

use tensorweft_kernels::Disabled;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// The position among the cards that the driver shows to this process.
    pub ordinal: usize,
    pub name: String,
    pub memory_bytes: u64,
    /// In lower case, such as `0000:01:00.0`.
    pub pci_id: String,
    /// Such as `sm_90` or `gfx90a`.
    pub architecture: String,
    pub compute_capability: Option<(u32, u32)>,
    /// Its multiprocessors or compute units, if the driver tells.
    pub cores: Option<u32>,
    /// Whether it is known to be part of the processor.
    pub integrated: bool,
    pub driver: String,
    pub features: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OpenOptions {
    /// Lets matrix instructions round f32 operands to TF32.
    pub tf32: bool,
    pub disabled: Disabled,
}

/// The C string that a driver wrote at the start of `buffer`.
pub fn text_in(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}
