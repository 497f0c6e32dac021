# A tag such as v0.1.0 builds everything that is shipped, and attaches it to a draft release. See docs/releases.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update && rustup default stable
      - name: The tag is the version
        run: |
          test "v$(cargo pkgid -p tensorweft | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
          test "v$(jq -r .version web/package.json)" = "$GITHUB_REF_NAME"
      - run: cargo install --locked cargo-deny@0.19.0 && cargo deny check

  native:
    needs: check
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup update stable --no-self-update && rustup default stable
      - name: Build for an old C library
        if: runner.os == 'Linux'
        run: scripts/dist dist native
      - name: Build the command, and hold it to the reference
        if: runner.os != 'Linux'
        run: |
          cargo install --locked --path native/cli --root tensorweft --no-track
          tensorweft/bin/weft selftest --device cpu
          mkdir tensorweft/completions
          for shell in bash zsh fish powershell; do
            tensorweft/bin/weft completions $shell >tensorweft/completions/weft.$shell
          done
      - name: Build the wheel, and pack the command
        if: runner.os != 'Linux'
        run: |
          pip install 'maturin>=1.9.4,<2'
          maturin build --release -m native/python/Cargo.toml --out dist
          cp README.md LICENSE-* tensorweft
          tar czf "dist/tensorweft-$GITHUB_REF_NAME-$(rustc --print host-tuple).tar.gz" tensorweft
      - name: Use the wheel
        run: |
          pip install dist/*.whl
          python -c 'import tensorweft; assert tensorweft.arange(4).sum().item() == 6'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  web:
    needs: check
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup update stable --no-self-update && rustup default stable
      - run: scripts/dist dist web
      - uses: actions/upload-artifact@v4
        with:
          name: web
          path: dist

  draft:
    needs: [native, web]
    runs-on: ubuntu-22.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
