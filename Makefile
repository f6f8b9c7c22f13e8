PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
EXTRAS := train,android,desktop,docker,documents,games,math,mcp,mini-swe-agent,miniwob,parquet,serve,strands

.PHONY: setup quickstart test test-install test-learning test-official test-scale test-gpu
.PHONY: test-heavy test-long test-oldest lint format docs

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "EnvHub needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$(EXTRAS)]" --group dev
	touch $@

quickstart: $(READY)
	$(BIN)/lightning fit --config configs/webshop.yaml $(ARGS)

test: $(READY)
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-install: $(READY)
	$(BIN)/pytest -m install $(ARGS)

test-learning: $(READY)
	$(BIN)/pytest -m learning $(ARGS)

# One extra needs a C compiler, and BrowserGym's pins conflict with ours, so `setup` has neither.
.venv/.adapters: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[browsergym,reasoning-gym]"
	$(BIN)/python -m pip install --quiet --no-deps browsergym-core==0.14.3 browsergym-miniwob==0.14.3
	touch $@

test-heavy: $(READY) .venv/.adapters
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -m "heavy and not thorough" --numprocesses 2 --dist worksteal $(ARGS)

test-official: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[alfworld]"
	$(BIN)/pytest -m official $(ARGS)

# vLLM pins its own torch and transformers, so these two have environments of their own.
# The CPU build needs torch's +cpu wheel, which pip must be able to find: see docs/architecture.md.
.venv-scale/.ready: pyproject.toml requirements-scale.txt
	$(PYTHON) -m venv .venv-scale
	.venv-scale/bin/python -m pip install --quiet "pip>=25.1"
	.venv-scale/bin/python -m pip install --quiet --no-compile --no-deps --requirement requirements-scale.txt
	.venv-scale/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

.venv-gpu/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --editable ".[vllm,deepspeed]" hypothesis pytest
	touch $@

test-scale: .venv-scale/.ready
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 .venv-scale/bin/pytest -m scale tests/scale $(ARGS)

test-gpu: .venv-gpu/.ready
	.venv-gpu/bin/pytest -m gpu tests/scale tests/integrations/transformers/sampling $(ARGS)

.venv-oldest/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet "pip>=25.1"
	.venv-oldest/bin/python -m pip install --editable ".[$(EXTRAS)]" --group dev --group oldest
	touch $@

test-oldest: .venv-oldest/.ready
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 .venv-oldest/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-long: $(READY)
	$(BIN)/pytest -m "long or (thorough and not scale)" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# --strict covers links and anchors. A faulty docstring only prints a line that starts with griffe.
docs: $(READY)
	log="$$($(BIN)/zensical build --strict --clean 2>&1)"; status=$$?; echo "$$log"; \
	test $$status -eq 0 && ! echo "$$log" | grep --quiet griffe:

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
