name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # The recordings are not in the repository, so their tests skip. Any other missing prerequisite fails.
  HEEDED_CORPUS: none

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Lint and tests, python: "3.11", command: .ci/run }
          - { name: Newest Python, python: "3.15", command: make test-newest }
          - { name: Lowest dependencies, python: "3.11", command: make test-lowest }
          - { name: Installers, python: "3.11", command: make check-install }
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - name: Let bubblewrap make its namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ${{ matrix.command }}
