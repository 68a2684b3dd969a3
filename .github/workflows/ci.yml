name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container: # the tests run containers, on the Debian that .ci/install knows
      image: golang:1.26-bookworm
      options: --privileged --cgroupns=host --volume /var/tmp
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the tests build the last release
      - run: git config --global --add safe.directory '*'
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
