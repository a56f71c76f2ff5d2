name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The settings are in pyproject.toml. The dependencies are built from their pinned sources.
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2022, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel>=4,<5"
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: dist/*.whl

  library:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: windows-2022, preset: vcpkg, static: "OFF" }
          - { runner: windows-2022, preset: release, static: "ON" }
          - { runner: macos-15, preset: release, static: "OFF" }
          - { runner: ubuntu-24.04, preset: android, static: "OFF" }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: echo "VCPKG_ROOT=$VCPKG_INSTALLATION_ROOT" >>"$GITHUB_ENV"
        shell: bash
      - run: cmake --preset ${{ matrix.preset }} -DPUMICE_STATIC=${{ matrix.static }}
      - run: cmake --build --preset ${{ matrix.preset }} --parallel 4
