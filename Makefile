PYTHON ?= python3
BIN := .venv/bin

.PHONY: vortex test lint env

vortex: env
	$(BIN)/python -m lit_node fit --config vortex.yaml $(ARGS)

test: env
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
