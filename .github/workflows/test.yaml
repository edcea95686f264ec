name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Cache the tools and the compiled dependencies
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/headroom
            ~/.cargo/registry
          key: ${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('Cargo.lock', 'scripts/tools') }}
          restore-keys: ${{ runner.os }}-${{ runner.arch }}-
      - run: .ci/run
