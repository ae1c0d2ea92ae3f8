# Each target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
BIN := .venv/bin
# The .icd file in Intel's wheel names a folder that does not exist.
OPENCL := OCL_ICD_FILENAMES=$(CURDIR)/.venv/lib/libintelocl.so OCL_ICD_VENDORS=$(CURDIR)/.tools/etc/OpenCL/vendors

.PHONY: demo check test test-gpu test-platforms lint bench docs tools

demo: .venv/has-examples
	$(BIN)/python examples/buddhabrot.py

test: .venv/has-test tools
	$(BIN)/pytest -q -n auto --dist worksteal

check: .venv/has-check
	$(BIN)/pytest -q -n auto --dist worksteal --quick tests/frontend tests/kernel tests/loops tests/ops tests/passes tests/plans tests/runtime

# For a machine with a card and no network. It uses the Python that is there, and installs nothing.
test-gpu:
	PYTHONPATH=src $(PYTHON) -m pytest -q --cards tests/gpu tests/kernel tests/loops tests/ops tests/frontend \
		--ignore tests/ops/test_other_suites.py

test-platforms: | $(BIN)/python
	$(BIN)/python tests/platforms/run.py --selftest

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench tools
	$(OPENCL) $(BIN)/python -m benchmarks $(SUITES) $(if $(AGAINST),--against $(AGAINST))

docs: .venv/has-test
	$(BIN)/mkdocs build

ifeq ($(shell command -v micromamba),)
tools:
	@echo "micromamba is not installed, so whatever needs PoCL, SPIR-V Tools or ROCm is skipped."
else
tools: .tools/ready
endif

# HIP 6's headers are in neither Debian nor conda-forge, but Triton's wheel has them.
.tools/ready: | $(BIN)/python
	micromamba create -y -q -p $(CURDIR)/.tools -c conda-forge \
		pocl-cpu=7.1 spirv-tools spirv-headers hip-runtime-amd=6.3 rocm-comgr lld=22 llvm-tools=22
	$(BIN)/pip install -q --no-deps --target .tools/triton triton==3.9.0
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-torch: | $(BIN)/python
	$(BIN)/pip install -q torch==2.13.0
	touch $@

.venv/has-test .venv/has-bench: .venv/has-torch

.venv/has-examples .venv/has-check .venv/has-test .venv/has-bench: .venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
