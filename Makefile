PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest

.PHONY: demo test test-lowest test-install lint topics bench clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m compileall -q broker_daemon
	$(BIN)/python -m pytest -n 3 --dist loadgroup

# The suite, with each dependency at exactly its lower bound. Use the oldest Python that we support.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE 's/^ +"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(LOWEST)/bounds.txt
	PIP_CONSTRAINT=$(LOWEST)/bounds.txt $(MAKE) $(LOWEST)/.workflows test VENV=$(LOWEST)

test-install:
	.ci/test-install $(PYTHON)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

topics: $(VENV)/.installed
	$(BIN)/python -m broker_daemon.protocol.contract topics

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks.jobs $(ARGS)

clean:
	rm -rf $(VENV) dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# One stamp for each extra, such as .test or .lint.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
