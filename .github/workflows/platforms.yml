# The CPU and interpreter tests on real macOS, Windows and Arm. This workflow has not run yet.
name: platforms
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest, ubuntu-24.04-arm]
        python: ["3.12", "3.14t"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install ".[check]"
      - run: python tests/platforms/tour.py
      - run: fetchadd selftest
      # Without CI=true, a test skips if it needs a package that is not installed.
      - run: CI= python -m pytest -q -n auto --quick tests/frontend tests/kernel tests/ops tests/passes tests/runtime
        shell: bash
