# Needs only Python 3.11+ and make. `make up` takes ENGINE, MODEL, URL, PORT and DATA_DIR.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Only values given to make count: names as common as these may be in the environment for other reasons.
option = $(if $(filter command line,$(origin $(2))),$(1) '$($(2))')

.PHONY: up test test-slow lint format engines npm models benchmark lock

up: $(INSTALLED)
	@exec $(BIN)/hotpool up $(call option,--engine,ENGINE) $(call option,--model,MODEL) $(call option,--url,URL) \
		$(call option,--port,PORT) $(call option,--data-dir,DATA_DIR)

# More workers than cores, since tests mostly wait for the processes that they start. ARGS goes to pytest.
PYTEST = PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --dist loadgroup --no-loadscope-reorder
test: $(INSTALLED)
	$(PYTEST) --numprocesses 4 -m 'not slow' $(ARGS)

# Those that need a system program or a real engine, kill processes, or take long.
test-slow: $(INSTALLED)
	$(PYTEST) --numprocesses 6 -m slow $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(INSTALLED)
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format --quiet .

# The real engines, and the real Globus Compute endpoint, that some tests run.
ENGINES = transformers vllm
engines: $(INSTALLED)
	for engine in $(ENGINES); do $(BIN)/hotpool engines install $$engine || exit; done
	$(BIN)/python -m tests.support.globus_compute

# A real OpenID Connect provider and axe-core, for the slow tests. It needs Node.js and npm.
npm: $(INSTALLED)
	$(BIN)/python -m tests.support.npm

# The weights for the tests of adapters, speech, classifiers and images, which CI leaves out.
models: $(INSTALLED)
	$(BIN)/python -m tests.support.models

NAME = overhead
benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.$(NAME) $(ARGS)

lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.lock pyproject.toml

$(INSTALLED): pyproject.toml requirements.lock client/hotpool/__init__.py
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Hotpool needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	@echo "Installing Hotpool into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --requirement requirements.lock
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@
