# Every target first installs what it needs into a virtual environment.
PYTHON ?= python3
VENV ?= .venv
# `make demo ACCELERATOR=cuda12`, or `tpu`, installs JAX for that device.
ACCELERATOR ?=
# `make test TESTS=tests/nn` runs only those tests.
TESTS ?=
WORKERS ?= 2
# The interpreter from which `make test-other-python` makes its environment.
OTHER_PYTHON ?= python3.12
PYTEST_FLAGS ?=

BIN := $(VENV)/bin
NODE_BIN := node_modules/.bin
NODE_TOOLS := node_modules/.installed
comma := ,
BASE := $(VENV)/.installed$(ACCELERATOR)
# Most installed modules are never imported, so Python compiles each on first use, and must keep the result.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
PYTEST := -m pytest $(PYTEST_FLAGS)
IN_WORKERS := --numprocesses $(WORKERS) --dist worksteal
# Each worker has a core, so more BLAS threads would only compete for it.
PARALLEL_PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python $(PYTEST) $(IN_WORKERS)
QUICK := -m "not (slow or parity or tfds or package or ray)" $(TESTS)

# The tests' other environments are made by uv, which is many times quicker than pip and shares files between them.
UV := $(BIN)/uv --quiet
UV_VENV := $(UV) venv --clear --no-project --no-python-downloads

.PHONY: demo install install-lint install-uv test quick test-slow lint format parity test-tfds test-package
.PHONY: install-others test-minimum test-other-python test-ray

demo: install
	$(BIN)/mucil demo

install: $(BASE)

install-lint: $(VENV)/.with-lint

install-uv: $(BIN)/uv

install-others: $(VENV)-minimum/.extra $(VENV)-other/.extra $(VENV)-tfds/.extra $(VENV)-ray/.extra $(NODE_TOOLS)

test quick: install
	$(PARALLEL_PYTEST) $(QUICK)

test-minimum: $(VENV)-minimum/.extra
	OPENBLAS_NUM_THREADS=1 $(VENV)-minimum/bin/python $(PYTEST) $(IN_WORKERS) $(QUICK)

test-other-python: $(VENV)-other/.extra
	OPENBLAS_NUM_THREADS=1 $(<D)/bin/python $(PYTEST) $(IN_WORKERS) $(QUICK)

# A file stays on one worker, because its tests share a model that is slow to learn.
test-slow: install
	$(PARALLEL_PYTEST) --dist loadfile -m "slow and not (parity or tfds or package or ray)" $(TESTS)

lint: install-lint $(NODE_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NODE_BIN)/biome ci --error-on-warnings
	$(NODE_BIN)/tsc
	shellcheck launch/*.sh .ci/run

format: install-lint $(NODE_TOOLS)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(NODE_BIN)/biome check --write

parity: $(VENV)-parity/.extra
	$(VENV)-parity/bin/python $(PYTEST) -m parity

test-tfds: $(VENV)-tfds/.extra
	$(VENV)-tfds/bin/python $(PYTEST) -m tfds

test-ray: $(VENV)-ray/.extra
	$(VENV)-ray/bin/python $(PYTEST) -m ray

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

$(NODE_TOOLS): package.json
	npm install --include=dev --no-audit --no-fund
	touch $@

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python $(INSTALL) "uv>=0.9"

# Each `name>=version` of the package and of its tests becomes `name==version`, so a bound that cannot be met fails.
PRINT_MINIMUM := import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*(it.replace(">=", "==") for it in project["dependencies"] + project["optional-dependencies"]["test"]), sep="\n")
$(VENV)-minimum/.extra: pyproject.toml | $(BIN)/uv
	$(UV_VENV) --python $(BIN)/python $(@D)
	$(BIN)/python -c '$(PRINT_MINIMUM)' > $(@D)/minimum.txt
	$(UV) pip install --python $(@D) --constraints $(@D)/minimum.txt --editable ".[test]"
	touch $@

$(VENV)-other/.extra: pyproject.toml | $(BIN)/uv
	$(UV_VENV) --python $(OTHER_PYTHON) $(@D)
	$(UV) pip install --python $(@D) --editable ".[test]"
	touch $@

# TensorFlow, Ray and PyTorch each get an environment of their own, so that the other tests show that nothing needs them.
$(VENV)-tfds/.extra $(VENV)-ray/.extra: $(VENV)-%/.extra: pyproject.toml | $(BIN)/uv
	$(UV_VENV) --python $(BIN)/python $(@D)
	$(UV) pip install --python $(@D) --editable ".[test,$*]"
	touch $@

# This one borrows the main environment's packages, and its pip, whose settings may offer a CPU build of PyTorch.
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(VENV)-parity/.extra: $(BASE)
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/borrowed.pth"
	$(@D)/bin/python $(INSTALL) --editable ".[parity]"
	touch $@
