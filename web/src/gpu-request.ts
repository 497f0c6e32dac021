// What the package asks of a WebGPU adapter beyond the features that wgpu knows.

const MATRICES = "chromium-experimental-subgroup-matrix" as GPUFeatureName;
const WIDEST_SUBGROUP = 64;

interface MatrixConfig {
  componentType: string;
  resultComponentType: string;
  M: number;
  N: number;
  K: number;
}

/** @internal The sides of the square matrices that a subgroup multiplies, with sums in f32. */
export interface SubgroupMatrices {
  subgroup: number;
  f16: Uint32Array;
  f32: Uint32Array;
}

/** @internal */
export function requestDevice(adapter: GPUAdapter, descriptor: GPUDeviceDescriptor): Promise<GPUDevice> {
  const further = adapter.features.has(MATRICES) ? [MATRICES] : [];
  return adapter.requestDevice({
    ...descriptor,
    requiredFeatures: [...(descriptor.requiredFeatures ?? []), ...further],
  });
}

/** @internal It uses `adapter` up. */
export async function subgroupMatrices(adapter: GPUAdapter): Promise<SubgroupMatrices> {
  const info = adapter.info as GPUAdapterInfo & { subgroupMatrixConfigs?: Iterable<MatrixConfig> };
  const { vendor, subgroupMinSize, subgroupMaxSize } = info;
  // Kernels must know how many subgroups they have. Apple's GPUs report a range, but always have 32 threads in one.
  const subgroup = vendor === "apple" ? 32 : subgroupMinSize === subgroupMaxSize ? subgroupMaxSize : Infinity;
  const offered =
    adapter.features.has(MATRICES) && subgroup <= WIDEST_SUBGROUP ? info.subgroupMatrixConfigs : undefined;
  let configs = [...(offered ?? [])].filter(
    ({ componentType, resultComponentType, M, N, K }) =>
      /^f(16|32)$/.test(componentType) && resultComponentType === "f32" && M === N && N === K,
  );
  if (configs[0] && !(await compiles(adapter, configs[0].M))) configs = [];
  const sides = (type: string): Uint32Array =>
    Uint32Array.from(configs.filter(({ componentType }) => componentType === type).map(({ M }) => M));
  return { subgroup: configs.length > 0 ? subgroup : 0, f16: sides("f16"), f32: sides("f32") };
}

/** The extension is experimental, and its syntax has changed before. A shader that fails to compile would lose the device. */
async function compiles(adapter: GPUAdapter, side: number): Promise<boolean> {
  const matrix = (role: string): string => `subgroup_matrix_${role}<f32, ${side}, ${side}>`;
  const code = `enable subgroups;
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);
var<workgroup> m: array<f32, ${4 * side * side}>;
@compute @workgroup_size(${WIDEST_SUBGROUP}) fn main(@builtin(subgroup_id) at: u32) {
  let sums = subgroupMatrixLoad<${matrix("result")}, row_major>(&m, at, ${side}u);
  let total = subgroupMatrixMultiplyAccumulate(${matrix("left")}(), ${matrix("right")}(), sums);
  subgroupMatrixStore<row_major>(&m, at, total, ${side}u);
}`;
  const device = await requestDevice(adapter, { requiredFeatures: ["subgroups"] });
  device.pushErrorScope("validation");
  device.createShaderModule({ code });
  const error = await device.popErrorScope();
  device.destroy();
  if (error) console.warn(`tensorweft: this browser's subgroup matrices are not used: ${error.message}`);
  return !error;
}
