# Builds the abi3 wheel on each system, installs it, and runs the manual's recipes with it on the CPU.
# This workflow has never run. It publishes nothing.
name: wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      # The wheel works from 3.11 on, but the zarr-python that the tests compare with needs 3.12.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: stable
          manylinux: "2_28"
          args: --release --locked --out dist

      - name: Use the wheel with nothing but its own dependencies
        run: |
          python -m pip install dist/*.whl
          python -c 'import chunkscan; assert chunkscan.scan("examples/sample.zarr", by="time").arrays["sst"].profile.gaps'

      - name: Run the recipes
        env:
          CHUNKSCAN: chunkscan
        run: |
          python -m pip install --requirement tests/requirements.txt
          python -m pytest -q tests/python/test_recipes.py

      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error
