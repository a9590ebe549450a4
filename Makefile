PYTHON ?= python3
BIN := .venv/bin

QUICK := tests/mixing tests/metrics/test_values.py tests/calibrators/test_values.py tests/calibrators/test_contract.py
QUICK += tests/tables tests/report/test_audit.py tests/cli/test_audit.py tests/saved/test_runs.py

.PHONY: demo test test-quick lint docs bench gpu

demo: .venv/installed
	$(BIN)/calmix demo

test: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

test-quick: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -k "not compil and not ranks" $(QUICK)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

# JOBS="audit mixer" times only those jobs, even if they have finished.
bench: .venv/installed-bench
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/bench.py $(JOBS) $(if $(DATA),--data "$(DATA)")

gpu: .venv/installed-dev
	$(BIN)/python benchmarks/gpu.py $(if $(DATA),--data $(DATA))

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

# Of the peers in the extra "bench", only these are timed. probmetrics imports numba.
.venv/installed-bench: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[vision]" numba probmetrics torchmetrics
	touch $@ .venv/installed

.venv/installed-docs: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@ .venv/installed
