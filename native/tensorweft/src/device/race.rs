//! Whether an integrated GPU is faster than the CPU beside it. They share one memory, and many such GPUs lose.
//!
//! Both multiply square f32 matrices of growing sizes. The result is cached for each GPU, driver, CPU and thread count.

use std::fmt;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use tensorweft_driver::cache_folder;
use tensorweft_formats::write_file;
use tensorweft_runtime::DeviceHandle;

use super::DeviceInfo;
use crate::{Result, Tensor};

const SIDES: [usize; 4] = [128, 256, 512, 1024];
/// Once either device takes this long, a larger size would only cost time.
const LONG_MS: f64 = 20.0;
const TIMED_RUNS: usize = 3;

/// The least times of one matmul.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Race {
    pub gpu_ms: f64,
    pub cpu_ms: f64,
}

impl Race {
    pub fn run(gpu: &DeviceHandle, cpu: &DeviceHandle) -> Result<Self> {
        let mut race = Self { gpu_ms: 0.0, cpu_ms: 0.0 };
        for side in SIDES {
            race = Self { gpu_ms: time_matmul(gpu, side)?, cpu_ms: time_matmul(cpu, side)? };
            if race.gpu_ms.max(race.cpu_ms) > LONG_MS {
                break;
            }
        }
        Ok(race)
    }

    pub fn gpu_wins(self) -> bool {
        self.gpu_ms < self.cpu_ms
    }

    /// A file that is absent or damaged only costs another race.
    pub fn load(path: &Path) -> Option<Self> {
        let file: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        Some(Self { gpu_ms: file["gpu_ms"].as_f64()?, cpu_ms: file["cpu_ms"].as_f64()? })
    }

    /// So does a folder that cannot be written.
    pub fn save(self, path: &Path) {
        let file = json!({"gpu_ms": self.gpu_ms, "cpu_ms": self.cpu_ms});
        if path.parent().is_some_and(|folder| fs::create_dir_all(folder).is_ok()) {
            _ = write_file(path, |out| Ok(serde_json::to_writer(out, &file)?));
        }
    }
}

impl fmt::Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "took {:.2} ms over a matmul that took the CPU {:.2} ms", self.gpu_ms, self.cpu_ms)
    }
}

/// Where the race between these two is kept. Their details have the driver, the features and the threads.
pub fn path(gpu: &DeviceInfo, cpu: &DeviceInfo) -> Option<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (&gpu.name, &gpu.details, &cpu.name, &cpu.details, tensorweft_kernels::GENERATOR_HASH).hash(&mut hasher);
    Some(cache_folder("integrated")?.join(format!("{:016x}.json", hasher.finish())))
}

fn time_matmul(device: &DeviceHandle, side: usize) -> Result<f64> {
    let values: Vec<f32> = (0..side * side).map(|at| (at % 61) as f32 / 61.0 - 0.5).collect();
    let matrix = Tensor::from_vec(values, &[side, side])?.to(device).eval()?;
    let time = || {
        let start = Instant::now();
        // A device works in order, so one element on the host means that the matmul is done.
        matrix.matmul(&matrix).eval()?.reshape(&[side * side]).slice(0, ..1).to_vec::<f32>()?;
        Result::<_>::Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    // The first run compiles.
    time()?;
    (0..TIMED_RUNS).try_fold(f64::INFINITY, |least, _| Ok(least.min(time()?)))
}
