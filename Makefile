PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs bench clean

demo: .venv/installed
	$(BIN)/ptheta demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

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

# mostlyai-engine declares GPU and language-model packages that its tabular model does not use.
.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --no-deps --requirement benchmarks/peers.txt
	touch $@
