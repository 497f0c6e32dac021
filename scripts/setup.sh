# shellcheck shell=bash
# Installs what the other scripts need, each thing once. All but system packages goes into .cache/.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
CACHE="$PWD/.cache"
WASM_TARGET_DIR=${CARGO_TARGET_DIR:-target}/wasm
MODELS=(resnet50 minilm vit mobilenet convnext detr distilgpt2 smollm2 whisper_tiny piper)
MODELS+=(resnet50_qdq minilm_int8 minilm_fp16 minilm_fused smollm2_q4)
mkdir -p "$CACHE/installed"

step() { printf '\n== %s (%d:%02d)\n' "$*" $((SECONDS / 60)) $((SECONDS % 60)); }

# record NAME..: says that these are installed. Tests that do not find one then fail, rather than report a skip.
record() { (cd "$CACHE/installed" && touch "$@"); }
is_recorded() { [[ -e $CACHE/installed/$1 ]]; }
has_apt() { command -v apt-get >/dev/null; }

# need_python NAME REQUIREMENTS: a virtual environment at .cache/NAME.
need_python() {
  cmp -s "$2" "$CACHE/$1/installed.txt" && return
  python3 -m venv "$CACHE/$1"
  "$CACHE/$1/bin/python" -m pip install --quiet --no-compile -r "$2"
  cp "$2" "$CACHE/$1/installed.txt"
}

# need_apt PACKAGE..: where there is no apt, the tests use what the machine has or report a skip.
need_apt() {
  has_apt || return 0
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]] && return
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "$@"
}

# The software Vulkan driver. The same package has RADV, whose compiler for AMD cards needs no card.
need_lavapipe() {
  has_apt || return 0
  need_apt mesa-vulkan-drivers libvulkan1
  record lavapipe
  # Not every version of RADV makes up a card.
  if [[ $(uname -m) == x86_64 ]] && grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then record radv; fi
}

# A lavapipe that has cooperative matrices, from conda-forge. Without micromamba, their tests report a skip.
NEW_LAVAPIPE=$CACHE/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json
need_new_lavapipe() {
  [[ $(uname -sm) == "Linux x86_64" ]] && command -v micromamba >/dev/null || return 0
  [[ -e $NEW_LAVAPIPE ]] || micromamba create --quiet -y -p "$CACHE/lavapipe" -c conda-forge mesa-lavapipe=26.2
  record new-lavapipe
}

# Other systems have these under other names, or only as snaps.
need_browsers() {
  if grep -qsx ID=debian /etc/os-release; then
    need_apt "$@"
    record "$@"
  fi
}

# The npm package, in web/dist.
need_package() {
  if ! cmp -s web/package-lock.json web/node_modules/installed.json; then
    (cd web && npm ci --no-audit --no-fund --loglevel=error && cp package-lock.json node_modules/installed.json)
  fi
  npm --prefix web run --silent build
}

# need_web_fixtures [MODEL..]: small models, MiniLM and those named, with expected outputs, in .cache/web.
need_web_fixtures() {
  "$CACHE/venv/bin/python" tests/python/make_web_fixtures.py "$CACHE/web" "${@/#/$CACHE/models/}"
}

# checker NAME VERSION ARGUMENT..: runs the user's own, or else one from conda-forge. With neither, it reports a skip.
checker() {
  local tool="$CACHE/$1/bin/$1"
  if command -v "$1" >/dev/null; then
    tool=$1
  elif [[ ! -x $tool ]]; then
    command -v micromamba >/dev/null || { echo "skipped: this check needs $1 or micromamba"; return; }
    micromamba create --quiet -y -p "$CACHE/$1" -c conda-forge "$1=$2"
  fi
  "$tool" "${@:3}"
}

# NVIDIA's PTX assembler and disassembler, from its wheels. Where there are no such wheels, their tests report a skip.
need_ptxas() {
  [[ $(uname -s) == Linux ]] || return 0
  local install=("$CACHE/venv/bin/python" -m pip install --quiet --no-compile --target)
  [[ -x $CACHE/ptxas/nvidia/cuda_nvcc/bin/ptxas ]] || "${install[@]}" "$CACHE/ptxas" nvidia-cuda-nvcc-cu12==12.9.86
  [[ -x $CACHE/nvdisasm/nvidia/cu13/bin/nvdisasm ]] || "${install[@]}" "$CACHE/nvdisasm" nvidia-cuda-nvdisasm==13.5.76
  record ptxas
}

# HIP's runtime and its compiler hiprtc, from conda-forge. Without micromamba, their tests report a skip.
need_hip() {
  [[ $(uname -sm) == "Linux x86_64" ]] && command -v micromamba >/dev/null || return 0
  [[ -e $CACHE/hip/lib/libhiprtc.so ]] ||
    micromamba create --quiet -y -p "$CACHE/hip" -c conda-forge hip-runtime-amd=6.3.3
  record hiprtc
}

# Runs cargo from a toolchain that has the wasm32 target and the standard library's source, which the npm package's build
# compiles: the user's own, or else one from conda-forge.
wasm_cargo() {
  local target=wasm32-unknown-unknown toolchain="$CACHE/wasm-toolchain"
  if [[ ! -x $toolchain/bin/cargo ]]; then
    if [[ -d $(rustc --print target-libdir --target $target) && -d $(rustc --print sysroot)/lib/rustlib/src ]] ||
      { rustup target add $target && rustup component add rust-src; }; then
      CARGO_TARGET_DIR=$WASM_TARGET_DIR CARGO_BUILD_TARGET=$target cargo "$@"
      return
    fi
    if ! command -v micromamba >/dev/null; then
      echo "error: no Rust toolchain has the $target target and rust-src; add them with rustup, or install micromamba" >&2
      return 1
    fi
    micromamba create --quiet -y -p "$toolchain" -c conda-forge rust=1.96.0 rust-src=1.96.0 rust-std-$target=1.96.0
  fi
  PATH="$toolchain/bin:$PATH" CARGO_TARGET_DIR=$WASM_TARGET_DIR CARGO_BUILD_TARGET=$target cargo "$@"
}

# The Rust web app, built by conda-forge's wasm-pack. Without micromamba, its tests report a skip.
need_rust_app() {
  command -v micromamba >/dev/null || return 0
  local tools=$CACHE/wasm-pack bindgen
  [[ -x $tools/bin/wasm-pack ]] || micromamba create --quiet -y -p "$tools" -c conda-forge wasm-pack=0.14.0
  # The command must have the crate's version.
  bindgen=$(cargo pkgid --locked wasm-bindgen)
  cargo install --quiet --debug --bin wasm-bindgen --root "$tools" "wasm-bindgen-cli@${bindgen##*@}"
  wasm_cargo --version >/dev/null
  PATH="$tools/bin:$CACHE/wasm-toolchain/bin:$PATH" CARGO_TARGET_DIR=$(realpath -m "$WASM_TARGET_DIR") \
    wasm-pack build web/examples/rust --dev --target web --mode no-install
  record wasm-pack
}

# Runs cargo for 64-bit ARM, and what it builds under qemu. Without apt and micromamba, it reports a skip.
arm_cargo() {
  local target=aarch64-unknown-linux-gnu toolchain="$CACHE/arm-toolchain"
  if [[ $(uname -m) != x86_64 ]] || ! has_apt || ! command -v micromamba >/dev/null; then
    echo "skipped: emulating ARM needs x86-64, apt and micromamba"
    return
  fi
  need_apt qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  [[ -x $toolchain/bin/cargo ]] ||
    micromamba create --quiet -y -p "$toolchain" -c conda-forge rust=1.94.0 rust-std-$target=1.94.0
  PATH="$toolchain/bin:$PATH" CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/arm CARGO_BUILD_TARGET=$target \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" cargo "$@"
}

# Type-checks what is shipped for macOS and Windows, but for `hf:`, which compiles C. Without micromamba, it reports a skip.
check_other_systems() {
  local targets=(aarch64-apple-darwin x86_64-pc-windows-msvc) toolchain="$CACHE/cross-toolchain"
  command -v micromamba >/dev/null || { echo "skipped: other systems' standard libraries need micromamba"; return; }
  [[ -x $toolchain/bin/cargo ]] ||
    micromamba create --quiet -y -p "$toolchain" -c conda-forge rust=1.96.0 $(printf 'rust-std-%s=1.96.0 ' "${targets[@]}")
  PATH="$toolchain/bin:$PATH" CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross cargo clippy --locked \
    "${targets[@]/#/--target=}" --no-default-features --package=tensorweft-{cli,capi,python} -- -D warnings
}

# OpenVINO without its dependencies, one of which sends telemetry.
need_openvino() {
  [[ -d $CACHE/openvino/openvino ]] ||
    "$CACHE/venv/bin/python" -m pip install --quiet --no-compile --no-deps --target "$CACHE/openvino" 'openvino==2026.5.*'
}

need_tensorflow() { need_python tensorflow-venv tests/python/requirements-tensorflow.txt; }

# need_tensorflow_cases [FAMILY..]: TensorFlow's own files with their expected outputs, in .cache/tensorflow.
need_tensorflow_cases() {
  local family
  need_tensorflow
  # tf-keras asks for the wheel of TensorFlow that has CUDA.
  "$CACHE/tensorflow-venv/bin/python" -m pip install --quiet --no-compile --no-deps 'tf-keras==2.22.*'
  (($#)) || set -- applications arguments breadth early_keras graphs keras_files lite older_keras pipelines quantised \
    recipes tfjs tuning
  for family in "$@"; do
    "$CACHE/tensorflow-venv/bin/python" tests/python/tf_cases/make.py "$CACHE/tensorflow" "$family"
  done
}

# Open MPI, and the libclang with which the crate mpi reads its header. Without an MPI, its tests report a skip.
need_mpi() {
  has_apt || return 0
  need_apt libopenmpi-dev openmpi-bin libclang-dev
  record open-mpi
}

# What the C library's tests build and check their programs with.
need_c_tools() {
  has_apt || return 0
  need_apt cmake g++ make pkg-config valgrind
  record c-tools
}

# The real models with their expected outputs, in .cache/models. Exporting them takes PyTorch, a large download.
need_models() {
  local model missing=()
  for model in "${MODELS[@]}"; do
    [[ -f $CACHE/models/$model/source.json ]] || missing+=("$model")
  done
  need_python export-venv tests/python/requirements-models.txt
  ((${#missing[@]})) || return 0
  "$CACHE/export-venv/bin/python" tests/python/make_models.py "$CACHE/models" "${missing[@]}"
}
