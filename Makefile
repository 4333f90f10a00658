# `make demo` and `make test` each set up what they need in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Bytecode is made on first use, as most installed modules are never imported, and kept for the tests' many processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint zoo

demo: .venv/.installed-demo
	$(BIN)/python examples/demo.py

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PyTorch and transformers, without which the tests of the model zoo are skipped.
zoo: .venv/.installed-zoo

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
