# Each target sets up its own virtual environment, with the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-lowest lint docs

demo: $(VENV)/.installed
	$(BIN)/congeal demo

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The tests with every lower bound of pyproject.toml as an exact version, in an environment of their own.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '"[a-z-]+>=[0-9.]+"' pyproject.toml | grep -v hatchling | tr -d '"' | sed 's/>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -W ignore::DeprecationWarning

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DENO_NO_UPDATE_CHECK=1 $(BIN)/deno lint
	DENO_NO_UPDATE_CHECK=1 $(BIN)/deno fmt --check

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@ $(VENV)/.installed
