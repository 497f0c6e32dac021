//! The devices of a browser: the CPU, and the one adapter that WebGPU gives.

use tensorweft_runtime::DeviceHandle;
use tensorweft_runtime::demand::Capacity;
use tensorweft_wgpu::Adapter;

use super::request::{Api, Request, unavailable};
use super::{Device, DeviceInfo, DeviceOptions};
use crate::Result;

const ASKED_FOR: &str = "it was asked for";
const USE_CPU: &str = "use the device `auto` or `cpu`; WebGPU needs a browser that has it, and HTTPS or localhost";

pub async fn open(request: Request, options: &DeviceOptions) -> Result<Device> {
    let opened = match request {
        Request::Named(Api::Cpu, _) => cpu(options),
        Request::Named(Api::Wgpu, None | Some(0)) | Request::Gpu => gpu(request, options).await,
        Request::Named(..) => Err(unavailable("a browser has only cpu and wgpu:0", USE_CPU)),
        Request::Auto => match gpu(request, options).await {
            Err(why_not) if options.allows(Api::Cpu) => {
                cpu(options).map(|cpu| Device { reason: why_not.message().into(), ..cpu })
            }
            opened => opened,
        },
    };
    opened.map_err(|error| error.at(format_args!("device {request} is not available")))
}

pub fn cpu(options: &DeviceOptions) -> Result<Device> {
    let architecture = if cfg!(target_feature = "simd128") { "simd128" } else { "portable" };
    let info = DeviceInfo { architecture: Some(architecture.into()), ..DeviceInfo::new("cpu".into(), "wasm".into()) };
    meets_requirements(Api::Cpu, &info, options)?;
    Ok(Device {
        handle: DeviceHandle::cpu()?,
        info: info.described(),
        reason: ASKED_FOR.into(),
        optional_capacity: None,
    })
}

async fn gpu(request: Request, options: &DeviceOptions) -> Result<Device> {
    let adapter = adapter().await?;
    let info = DeviceInfo::of_adapter(&adapter, adapter.features);
    let is_named = matches!(request, Request::Named(..));
    if info.software && !is_named {
        return Err(unavailable("wgpu:0 is a software adapter", "the device `wgpu` takes it all the same"));
    }
    meets_requirements(Api::Wgpu, &info, options)?;
    let capacity = Capacity { memory_bytes: info.memory_bytes, max_tensor_bytes: Some(adapter.max_tensor_bytes) };
    let optional_capacity = (request == Request::Auto && options.allows(Api::Cpu)).then_some(capacity);
    if let Some(objection) = optional_capacity.and_then(|capacity| options.demand()?.objection(capacity)) {
        return Err(unavailable(objection, USE_CPU));
    }
    let reason = if is_named { ASKED_FOR } else { "it is the browser's GPU" };
    Ok(Device { handle: proven(&adapter).await?, info, reason: reason.into(), optional_capacity })
}

fn meets_requirements(api: Api, info: &DeviceInfo, options: &DeviceOptions) -> Result<()> {
    let refusal = |shortfall| Err(unavailable(format!("{} {shortfall}", info.id), "lower the requirement"));
    options.shortfall(api, info).map_or(Ok(()), refusal)
}

async fn adapter() -> Result<Adapter> {
    let adapter = tensorweft_wgpu::adapters().await.into_iter().next();
    adapter.ok_or_else(|| unavailable("the browser gave no WebGPU adapter", USE_CPU))
}

/// The adapter, opened, once it has given a known answer.
async fn proven(adapter: &Adapter) -> Result<DeviceHandle> {
    let device = DeviceHandle::cpu()?.beside(adapter.open(adapter.features).await?);
    tensorweft_runtime::check_known_answer(&device).await?;
    Ok(device)
}

/// The browser's GPU for the npm package, whose TypeScript does the choosing and describing, and finds the subgroup
/// matrices: the size of a subgroup, and each side and dtype that it multiplies.
pub async fn open_webgpu(subgroup: u32, matrices: &[(u32, crate::DType)]) -> Result<Device> {
    let mut adapter = adapter().await?;
    adapter.offer_matrices(subgroup, matrices);
    let info = DeviceInfo::of_adapter(&adapter, adapter.features);
    Ok(Device { handle: proven(&adapter).await?, info, reason: ASKED_FOR.into(), optional_capacity: None })
}
