//! The flags that choose a device.

use std::num::NonZeroUsize;

use serde_json::{Value, json};
use tensorweft::{DType, Device, DeviceOptions, Result};

use crate::console;

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceArgs {
    /// auto, cpu, gpu, wgpu[:N], cuda[:N] or rocm[:N]; auto takes WEFT_DEVICE, else the best GPU if it pays, else the CPU
    #[arg(long, env = "WEFT_DEVICE", default_value = "auto", hide_env_values = true)]
    device: String,
    /// Threads that work on the CPU [default: WEFT_THREADS, else all that the scheduler allows]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Let f32 matmul, conv and attention round their operands to TF32, on CUDA from compute capability 8.0
    #[arg(long)]
    pub tf32: bool,
    /// Let f32 matmul and conv round their operands to bf16, on a CPU with AMX or AVX-512 BF16
    #[arg(long)]
    bf16: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Precision {
    F32,
    F16,
    Bf16,
}

impl From<Precision> for DType {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::F16 => Self::F16,
            Precision::Bf16 => Self::BF16,
        }
    }
}

impl DeviceArgs {
    pub fn open(&self) -> Result<Device> {
        self.open_for(0)
    }

    /// The device of one of the ranks on this node.
    pub fn open_for(&self, local_rank: usize) -> Result<Device> {
        self.open_with(self.options().local_rank(local_rank))
    }

    /// The device for a model that `load` gives, and adds to the options. `auto` waits to know the model. Any other
    /// device is opened first, so that its absence costs no download.
    pub fn open_for_model<T>(
        &self,
        local_rank: usize,
        load: impl FnOnce(DeviceOptions) -> Result<(DeviceOptions, T)>,
    ) -> Result<(Device, T)> {
        let options = self.options().local_rank(local_rank);
        if self.name() != "auto" {
            return Ok((self.open_with(options.clone())?, load(options)?.1));
        }
        let (options, loaded) = load(options)?;
        Ok((self.open_with(options)?, loaded))
    }

    fn name(&self) -> &str {
        if self.device.is_empty() { "auto" } else { &self.device }
    }

    fn open_with(&self, options: DeviceOptions) -> Result<Device> {
        let name = self.name();
        let device = Device::open_with(name, &options.tf32(self.tf32).bf16(self.bf16))?;
        if matches!(name, "auto" | "gpu") {
            console::rank_note(format_args!("using {device}: {}", device.reason()));
        }
        if self.tf32 && !self.uses_tf32(&device) {
            console::note(format_args!("{device} has no TF32, so f32 stays f32"));
        }
        if self.bf16 && !self.uses_bf16(&device) {
            console::note(format_args!("{device} does not round to bf16, so f32 stays f32"));
        }
        Ok(device)
    }

    /// Another device, at full precision.
    pub fn open_reference(&self, name: &str) -> Result<Device> {
        Device::open_with(name, &self.options()).map_err(|error| error.at("--against"))
    }

    fn options(&self) -> DeviceOptions {
        self.threads.iter().fold(DeviceOptions::default(), |options, n| options.threads(n.get()))
    }

    pub fn uses_tf32(&self, device: &Device) -> bool {
        self.tf32 && device.info().features.iter().any(|feature| feature == "tf32")
    }

    pub fn uses_bf16(&self, device: &Device) -> bool {
        self.bf16 && device.info().id == "cpu" && device.info().features.iter().any(|feature| feature == "bf16")
    }

    /// A type with the precision that f32 operands of matmuls keep. TF32 has that of an f16.
    pub fn operands(&self, device: &Device) -> DType {
        match (self.uses_bf16(device), self.uses_tf32(device)) {
            (true, _) => DType::BF16,
            (_, true) => DType::F16,
            _ => DType::F32,
        }
    }

    pub fn threads(&self) -> Result<usize> {
        self.options().thread_count()
    }
}

/// `document` with the keys that say where its results come from.
pub fn with_device_keys(mut document: Value, device: &Device) -> Value {
    let info = device.info();
    document["device"] = json!(info.id);
    document["device_name"] = json!(info.name);
    document["software"] = json!(info.software);
    document
}
