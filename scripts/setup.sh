# shellcheck shell=bash
# Installs what the other scripts need, each thing once. All but system packages goes into .cache/.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
CACHE="$PWD/.cache"
MODELS=(resnet50 minilm vit)
mkdir -p "$CACHE"

step() { printf '\n== %s\n' "$*"; }

# need_python NAME REQUIREMENTS: a virtual environment at .cache/NAME.
need_python() {
  cmp -s "$2" "$CACHE/$1/installed.txt" && return
  python3 -m venv "$CACHE/$1"
  "$CACHE/$1/bin/python" -m pip install --quiet --no-compile -r "$2"
  cp "$2" "$CACHE/$1/installed.txt"
}

# Lavapipe, the software Vulkan driver. Where it cannot be installed, the tests use a real GPU or report a skip.
need_lavapipe() {
  command -v apt-get >/dev/null || return 0
  [[ $(dpkg-query -W -f '${db:Status-Status} ' mesa-vulkan-drivers libvulkan1 2>&1) == "installed installed " ]] && return
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends mesa-vulkan-drivers libvulkan1
}

# Runs actionlint: the user's own, or else one from conda-forge. With neither, it reports a skip.
lint_workflows() {
  local tool="$CACHE/actionlint/bin/actionlint"
  if command -v actionlint >/dev/null; then
    tool=actionlint
  elif [[ ! -x $tool ]]; then
    command -v micromamba >/dev/null || { echo "skipped: the workflows need actionlint or micromamba"; return; }
    micromamba create --quiet -y -p "$CACHE/actionlint" -c conda-forge actionlint=1.7.12
  fi
  "$tool" -config-file .github/actionlint.yaml .github/workflows/*.yml
}

# NVIDIA's PTX assembler, from the wheel of its compiler. Where there is no such wheel, its tests report a skip.
need_ptxas() {
  [[ $(uname -s) == Linux && ! -x $CACHE/ptxas/nvidia/cuda_nvcc/bin/ptxas ]] || return 0
  "$CACHE/venv/bin/python" -m pip install --quiet --no-compile --target "$CACHE/ptxas" nvidia-cuda-nvcc-cu12==12.9.86
}

# HIP's runtime and its compiler hiprtc, from conda-forge. Without micromamba, their tests report a skip.
need_hip() {
  [[ $(uname -sm) == "Linux x86_64" && ! -e $CACHE/hip/lib/libhiprtc.so ]] && command -v micromamba >/dev/null || return 0
  micromamba create --quiet -y -p "$CACHE/hip" -c conda-forge hip-runtime-amd=6.3.3
}

# Runs cargo from a toolchain that has the wasm32 target: the user's own, or else one from conda-forge.
wasm_cargo() {
  local target=wasm32-unknown-unknown toolchain="$CACHE/wasm-toolchain"
  if [[ ! -x $toolchain/bin/cargo ]]; then
    if [[ -d $(rustc --print target-libdir --target $target) ]] || rustup target add $target; then
      cargo "$@" --target $target
      return
    fi
    if ! command -v micromamba >/dev/null; then
      echo "error: no Rust toolchain has the $target target; add it with rustup, or install micromamba" >&2
      return 1
    fi
    micromamba create --quiet -y -p "$toolchain" -c conda-forge rust=1.96.0 rust-std-$target=1.96.0
  fi
  PATH="$toolchain/bin:$PATH" CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-target}/wasm" cargo "$@" --target $target
}

# The real models with their expected outputs, in .cache/models. Exporting them takes PyTorch, a large download.
need_models() {
  local model missing=()
  for model in "${MODELS[@]}"; do
    [[ -f $CACHE/models/$model/source.json ]] || missing+=("$model")
  done
  ((${#missing[@]})) || return 0
  need_python export-venv tests/python/requirements-models.txt
  "$CACHE/export-venv/bin/python" tests/python/make_models.py "$CACHE/models" "${missing[@]}"
}
