name: CI

on:
  push:
    branches: [main]
  pull_request:
  # The slow tests run weekly, and on demand.
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: ./dev lint
      - if: github.event_name == 'push' || github.event_name == 'pull_request'
        run: ./dev test
      - if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: ./dev test --all
      - run: ./dev demo
      - run: ./dev wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
