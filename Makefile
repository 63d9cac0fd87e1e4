PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slurm test-wheel test-oldest lint soak mutants gpu-check clean

$(VENV)/.runtime: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

$(VENV)/.extra-%: $(VENV)/.runtime
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	touch $@

demo: $(VENV)/.runtime
	$(BIN)/elver demo

test: $(VENV)/.extra-test
	$(BIN)/pytest -q -n 2

# Starts a one-node Slurm of its own on loopback, and stops it again.
test-slurm: $(VENV)/.extra-test
	$(BIN)/pytest -q -m slurm tests/slurm

# The wheel is built from the source archive, so both are checked.
test-wheel: $(VENV)/.extra-test
	rm -rf dist
	$(BIN)/python -m build --quiet
	PYTHON=$(PYTHON) tests/installed_demo.sh dist/elver-*.whl

# The tests, with each library at the lower bound that pyproject.toml declares. They need Python 3.11 or 3.12.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q uv
	.venv-oldest/bin/uv pip install -q --python .venv-oldest --resolution lowest-direct -e '.[test]'
	.venv-oldest/bin/pytest -q -n 2

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

soak: $(VENV)/.extra-test
	$(BIN)/python tests/soak.py

mutants: $(VENV)/.extra-test
	$(BIN)/python tests/mutants.py

# Uses the torch that $(PYTHON) already has, even where that is itself a virtual environment.
gpu-check:
	$(PYTHON) -m venv .venv-gpu
	$(PYTHON) -c 'import sys; print(*filter(None, sys.path), sep="\n")' \
		> "$$(.venv-gpu/bin/python -c 'import site; print(site.getsitepackages()[0])')/outer.pth"
	.venv-gpu/bin/pip install -q -e . pytest hypothesis
	.venv-gpu/bin/python -m pytest -s -m gpu tests/test_gpu.py

clean:
	rm -rf $(VENV) .venv-* build dist *.egg-info
