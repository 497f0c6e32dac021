# From the root of a checkout: rattler-build build --recipe packaging/conda -c conda-forge
package:
  name: tensorweft
  version: "0.1.0"

source:
  path: ../..

build:
  python:
    version_independent: true
  script:
    - python -m pip install ./native/python --no-deps --no-build-isolation
    - cargo install --locked --no-track --path native/cli --root "$PREFIX"

requirements:
  build:
    - ${{ compiler("c") }}
    - rust >=1.94
  host:
    - python 3.11.*
    - pip
    - maturin >=1.9.4,<2
  run:
    - python >=3.9
    - numpy >=1.21

tests:
  - python:
      imports: [tensorweft]
  - script: [weft selftest --device cpu]

about:
  summary: A tensor runtime for the CPU and any GPU, which needs only the driver
  license: MIT OR Apache-2.0
  license_file: [LICENSE-MIT, LICENSE-APACHE]
