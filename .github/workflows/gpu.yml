# Runs on self-hosted Linux runners with the label cuda or rocm. docs/devices.md says how to set them up.
# Pull requests do not start it, since a fork's code must not run on such a runner.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpu-${{ github.ref }}
  cancel-in-progress: true

jobs:
  build:
    if: vars.GPU_RUNNERS != ''
    # The oldest image, so that the binary starts on runners with an old C library.
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update
      - run: cargo +stable build --locked --release --no-default-features
      - uses: actions/upload-artifact@v4
        with:
          name: weft
          path: target/release/weft

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        device: ${{ fromJSON(vars.GPU_RUNNERS) }}
    runs-on: [self-hosted, linux, x64, "${{ matrix.device }}"]
    timeout-minutes: 20
    env:
      DEVICE: ${{ matrix.device }}
      PYTHON: ${{ vars.TORCH_PYTHON }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: weft
      - name: Require the GPU
        run: |
          chmod +x weft
          mkdir -p results
          ./weft doctor --require "$DEVICE"
      - name: Self-test
        run: ./weft selftest --device "$DEVICE" --junit results/selftest.xml
      - name: Benchmark, against this runner's baseline if it has one
        run: |
          baseline=()
          if [[ -n ${WEFT_BASELINE:-} ]]; then baseline=(--baseline "$WEFT_BASELINE"); fi
          status=0
          for workload in "matmul --size 4096" "matmul --size 4096 --precision f16" "conv --batch 32" \
            "attention --size 2048 --batch 4 --precision f16" "copy --size 67108864" nbody; do
            read -ra flags <<<"$workload"
            ./weft bench "${flags[@]}" --device "$DEVICE" "${baseline[@]}" --json >>results/bench.json || status=$?
          done
          exit "$status"
      - name: The whole hardware round, beside PyTorch
        if: env.PYTHON != ''
        run: |
          "$PYTHON" benches/hardware.py --weft ./weft --out results/round >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results-${{ matrix.device }}
          path: results
