PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
TESTS ?= --numprocesses 2 --dist loadgroup
EXTRAS ?= neural,dask

.PHONY: demo test lint docs bench check-package check-lowest check-newest clean

demo: .venv/installed
	$(BIN)/ptheta demo

test: .venv/installed
	$(BIN)/pytest $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --quiet

# make bench DATA=folder SUITES="fits scores". A forced BLAS kernel would slow the peers.
bench: .venv/peers $(if $(DATA),.venv-peers/installed)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(SUITES)

# These three install into environments of their own, and take some minutes.
check-package:
	PYTHON=$(PYTHON) .ci/check-package

# make check-lowest TESTS="tests/cli -x"
check-lowest: .venv-lowest/installed
	NUMBA_CACHE_DIR=.venv-lowest/kernels .venv-lowest/bin/pytest $(TESTS)

# make check-newest PYTHON=python3.15 EXTRAS=dask TESTS=tests/mixtures
check-newest: .venv-newest/installed
	NUMBA_CACHE_DIR=.venv-newest/kernels .venv-newest/bin/pytest $(TESTS)

# Also removes the compiled kernels.
clean:
	find src tests -name __pycache__ -prune -exec rm -r {} +

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[neural,dask,dev]"
	touch $@

.venv/peers: .venv/installed
	$(INSTALL) --editable ".[bench]"
	touch $@

# PyTorch's lowest version is the pinned one. The tools are added once the rest is settled.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile --constraint constraints.txt uv torch
	$(@D)/bin/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable ".[$(EXTRAS)]"
	$(@D)/bin/uv pip install --quiet --python $(@D) --editable ".[test]"
	touch $@

.venv-newest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --python $(@D) --editable ".[$(EXTRAS),test]"
	touch $@

# mostlyai-engine declares GPU and language-model packages that its tabular model does not use.
.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --no-deps --requirement benchmarks/peers.txt
	touch $@
