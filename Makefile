# Every target first installs what it needs into a virtual environment.
PYTHON ?= python3
VENV ?= .venv
# `make demo ACCELERATOR=cuda12`, or `tpu`, installs JAX for that device.
ACCELERATOR ?=
# `make test TESTS=tests/nn` runs only those tests.
TESTS ?=
WORKERS ?= 2
PYTEST_FLAGS ?=

BIN := $(VENV)/bin
comma := ,
BASE := $(VENV)/.installed$(ACCELERATOR)
# Most installed modules are never imported, so Python compiles each on first use, and must keep the result.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
PYTEST := -m pytest $(PYTEST_FLAGS)
# Each worker has a core, so more BLAS threads would only compete for it.
PARALLEL_PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python $(PYTEST) --numprocesses $(WORKERS) --dist worksteal

.PHONY: demo install install-lint test quick test-slow lint format parity test-tfds test-package

demo: install
	$(BIN)/mucil demo

install: $(BASE)

install-lint: $(VENV)/.with-lint

test quick: install
	$(PARALLEL_PYTEST) -m "not (slow or parity or tfds or package)" $(TESTS)

test-slow: install
	$(PARALLEL_PYTEST) -m "slow and not (parity or tfds or package)" $(TESTS)

lint: install-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck launch/*.sh .ci/run

format: install-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

parity: $(VENV)-parity/.extra
	$(VENV)-parity/bin/python $(PYTEST) -m parity

test-tfds: $(VENV)-tfds/.extra
	$(VENV)-tfds/bin/python $(PYTEST) -m tfds

test-package: install
	$(BIN)/python $(PYTEST) -m package

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(BASE): pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[test$(if $(ACCELERATOR),$(comma)$(ACCELERATOR))]"
	touch $@

$(VENV)/.with-lint: $(BASE)
	$(BIN)/python $(INSTALL) --editable ".[lint]"
	touch $@

# PyTorch and TensorFlow each get an environment of their own, so that the other tests show that nothing needs them.
# It borrows the main environment's packages, pip included, and holds only what the extra adds.
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(VENV)-%/.extra: $(BASE)
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/borrowed.pth"
	$(@D)/bin/python $(INSTALL) --editable ".[$*]"
	touch $@
