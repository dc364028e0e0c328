# Every target installs what it needs into a virtual environment first.
PYTHON ?= python3
VENV ?= .venv
# `make demo ACCELERATOR=cuda12`, or `tpu`, installs JAX for that device.
ACCELERATOR ?=
PYTEST_FLAGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest $(PYTEST_FLAGS)
comma := ,
BASE := $(VENV)/.installed$(ACCELERATOR)

.PHONY: demo test quick lint format parity test-tfds test-package

demo: $(BASE)
	$(BIN)/mucil demo

test: $(BASE)
	$(PYTEST) -n 2 --dist loadfile

quick: $(BASE)
	$(PYTEST) -n 2 --dist loadfile -m "not (slow or parity or tfds or package)"

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck launch/*.sh .ci/run

format: $(VENV)/.with-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

parity: $(VENV)/.with-parity
	$(PYTEST) -m parity

# TensorFlow gets an environment of its own, so that the other tests show that nothing else needs it.
test-tfds:
	$(MAKE) VENV=$(VENV)-tfds $(VENV)-tfds/.with-tfds
	$(VENV)-tfds/bin/python -m pytest $(PYTEST_FLAGS) -m tfds

test-package: $(BASE)
	$(PYTEST) -m package

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(BASE): pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[test$(if $(ACCELERATOR),$(comma)$(ACCELERATOR))]"
	touch $@

$(VENV)/.with-%: $(BASE)
	$(INSTALL) --editable ".[$*]"
	touch $@
