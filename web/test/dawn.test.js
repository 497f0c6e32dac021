// The package on Dawn, Chromium's WebGPU, in Node. Over a newer lavapipe that has subgroup matrices, which SwiftShader lacks.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { after, test } from "node:test";

import { absent, notFullTier, WEB } from "./support.js";

const DRIVER = `${WEB}../.cache/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json`;
const skip = !existsSync(DRIVER) && absent("there is no lavapipe with cooperative matrices", "new-lavapipe");

// Dawn keeps Node alive for as long as its instance can be reached.
after(() => delete globalThis.navigator);

test("GEMMs of f16 are right on subgroup matrices", { skip, timeout: 300_000 }, async () => {
  process.env.VK_DRIVER_FILES = DRIVER;
  const { create, globals } = await import("webgpu");
  Object.assign(globalThis, globals);
  const gpu = create(["enable-dawn-features=allow_unsafe_apis,use_vulkan_memory_model"]);
  Object.defineProperty(globalThis, "navigator", { value: { gpu }, configurable: true });
  const shaders = [];
  const { createShaderModule } = globals.GPUDevice.prototype;
  globals.GPUDevice.prototype.createShaderModule = function (descriptor) {
    shaders.push(descriptor.code);
    return createShaderModule.call(this, descriptor);
  };

  // It gives the package its way to read files.
  await import("../dist/node.js");
  const { checkCase, families } = await import("../dist/diagnostics.js");
  const { count } = (await families("webgpu")).find(({ name }) => name === "matrix_products");
  const ofChecks = shaders.length;
  for (let number = 0; number < (notFullTier ? 1 : count); number++) {
    assert.equal(await checkCase("webgpu", "matrix_products", number), undefined);
  }
  // A failed known-answer check would have left them out of every shader after its own.
  assert.ok(shaders.slice(ofChecks).some((code) => code.includes("subgroupMatrixLoad<subgroup_matrix_left<f16")));
});
