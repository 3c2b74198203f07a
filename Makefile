PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# More than there are cores, since the tests spend much of their time waiting for timers.
WORKERS ?= 6
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder -rfEs
SYSTEM_TESTS := tests/ship/containers tests/chaos/test_chaos.py \
	$(wildcard tests/compatibility/test_upgrade*.py)

.PHONY: help setup lab quick test test-system compiled chaos bench lint proto lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' Makefile

setup: $(READY) ## Install the project and its locked dependencies into .venv

$(READY): pyproject.toml requirements-dev.lock helm/clustermesh-sync/Chart.yaml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements-dev.lock uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements-dev.lock --editable .
	touch $@

lab: $(READY) ## Run three clusters until Ctrl-C
	$(BIN)/clustermesh-lab $(ARGS)

quick: lint ## Lint, then run the tests that need no server
	$(BIN)/pytest --quick --quiet --numprocesses 2 $(ARGS)

test: compiled ## Run the tests that need neither root nor Docker; ARGS=path runs just those
	$(PYTEST) --numprocesses $(WORKERS) $(or $(ARGS),$(addprefix --ignore=,$(SYSTEM_TESTS) tests/nodes))

test-system: compiled ## Run the containers, the chaos run, the upgrades and real Pods, as root
	$(PYTEST) --numprocesses 3 $(SYSTEM_TESTS)
	@# Alone, since a request fails if a change takes longer to spread than a Pod takes to stop.
	$(PYTEST) tests/nodes

# Compiles once what each worker and each child process would, under PYTHONDONTWRITEBYTECODE.
compiled: $(READY)
	$(BIN)/python -m compileall -q clustermesh daemon kube lab

bench: $(READY) ## Measure the daemon; ARGS="--peer PATH" adds a cilium-operator binary
	$(BIN)/python -m bench $(ARGS)

chaos: $(READY) ## Run 200 faults against the daemon; ARGS=--help tells more
	$(BIN)/python -m tests.chaos $(ARGS)

lint: $(READY) ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(READY) ## Generate the Python code of the protos again
	$(BIN)/python proto/generate.py

lock: $(READY) ## Pin the dependencies again
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 \
		--extra lab --group dev --output-file requirements-dev.lock pyproject.toml
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 \
		--constraint requirements-dev.lock --output-file requirements.lock pyproject.toml
