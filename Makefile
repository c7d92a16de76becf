# Every target installs what it needs into .venv. Pass flags on with ARGS="...".
PYTHON ?= python3
BIN := .venv/bin
ARGS ?=

.PHONY: train test quick lint test-jax test-runtime test-backends bench reproduce race scenes growth objects small-objects simple-models

train: .venv/installed
	$(BIN)/python -m app.train $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

quick: lint
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every layer in both modes, and its outputs and gradient against TensorFlow's. Compiling dominates.
test-jax: .venv/installed-dev .venv/installed-jax
	KERAS_BACKEND=jax JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(BIN)/pytest \
	  tests/app/layers/test_conformance.py -k "symbolic_shapes or fresh_tensorflow" $(ARGS)

# The light runtime, in a fresh environment: its size, and its answers against the SavedModels'.
test-runtime: .venv/installed-dev .venv/installed-onnx
	$(PYTHON) -m venv --clear .venv-runtime
	.venv-runtime/bin/pip install --quiet ./runtime
	SCALEPROOF_RUNTIME=.venv-runtime $(BIN)/pytest tests/app/test_light_runtime.py $(ARGS)

test-backends: .venv/installed-dev .venv/installed-bench
	for backend in jax torch; do \
	  KERAS_BACKEND=$$backend $(BIN)/pytest -n 2 --dist loadfile \
	    tests/app/layers tests/app/models/test_paper_networks.py $(ARGS) || exit; \
	done

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

reproduce: .venv/installed
	$(BIN)/python -m benchmarks.reproduce $(ARGS)

race: .venv/installed
	$(BIN)/python -m benchmarks.race $(ARGS)

growth: .venv/installed
	$(BIN)/python -m benchmarks.growth $(ARGS)

objects: .venv/installed
	$(BIN)/python -m benchmarks.objects $(ARGS)

small-objects: .venv/installed
	$(BIN)/python -m benchmarks.small_objects $(ARGS)

simple-models: .venv/installed
	$(BIN)/python -m benchmarks.simple_models $(ARGS)

scenes: .venv/installed
	$(BIN)/python -m benchmarks.scenes $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[$*]"
	touch $@
