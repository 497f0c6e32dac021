name: Metal

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: metal-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    # Apple silicon. Its GPU is a virtual one, so the workloads are checked here and their times mean little.
    runs-on: macos-15
    timeout-minutes: 60
    env:
      WEFT: target/release/weft
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update
      - run: cargo +stable build --locked --release --no-default-features
      - name: Require the GPU
        run: |
          mkdir -p results
          "$WEFT" doctor --require gpu
      - name: Self-test on Metal
        run: |
          "$WEFT" selftest --device gpu --seconds 300 --junit results/metal.xml
      - name: Self-test on the CPU
        run: |
          "$WEFT" selftest --device cpu --junit results/cpu.xml
      - name: Workloads
        run: |
          for workload in matmul conv attention copy nbody; do
            "$WEFT" bench "$workload" --device gpu --runs 3 --json >>results/bench.json
          done
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results-metal
          path: results
