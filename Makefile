PYTHON ?= python3
BIN := .venv/bin

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
IN_FENICS = $(CONDA) run $(if $(filter conda,$(notdir $(CONDA))),--no-capture-output) -p "$(CURDIR)/.fenics"

.PHONY: vortex bfs suite test test-solver test-slurm benchmark reproduce lint env

vortex: env
	$(BIN)/python -m lit_node fit --config vortex.yaml $(ARGS)

bfs: .fenics/installed
	$(IN_FENICS) python -m lit_node fit --config bfs.yaml $(ARGS)

test-solver: .fenics/installed
	$(IN_FENICS) python -m pytest -q -n 2 -m dolfinx tests/test_step_solver.py $(ARGS)

# As root, with Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-slurm: env
	unshare --net $(BIN)/python -m pytest -q -m slurm tests/test_slurm.py $(ARGS)

test: env
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup $(ARGS)

benchmark: .fenics/installed
	$(IN_FENICS) python -m pip install --quiet -c constraints.txt -e '.[benchmark]'
	$(IN_FENICS) python scripts/benchmark.py $(ARGS)

suite: env
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[benchmark]'
	$(BIN)/python scripts/run_suite.py $(ARGS)

SCALE ?= laptop
reproduce: .fenics/installed
	$(IN_FENICS) python scripts/reproduce.py --scale $(SCALE) $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

.fenics/installed: environment.yml pyproject.toml constraints.txt
	$(if $(CONDA),,$(error DOLFINx needs micromamba, mamba or conda. Without one, use bfs_sample.yaml))
	rm -rf .fenics
	$(CONDA) env create --yes --quiet -p "$(CURDIR)/.fenics" -f environment.yml
	$(IN_FENICS) python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
