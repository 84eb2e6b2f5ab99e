PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile

.PHONY: demo test test-all lint docs bench

demo: $(VENV)/.installed
	$(BIN)/reshuffle compare diabetes --alpha 0.1 --order replacement,once,reshuffle \
		--schedule designed --epochs 16,32,64,128,256,512,1024 --seeds 10

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.test
	$(PYTEST)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.test $(VENV)/.bench
	$(PIP) --no-deps adelie  # it pins NumPy 1, but runs on 2
	$(BIN)/python -m benchmarks

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	$(PIP) --editable .
	touch $@

# One dependency group of pyproject.toml.
$(addprefix $(VENV)/.,test lint docs bench): $(VENV)/.installed
	$(PIP) --group $(subst .,,$(@F))
	touch $@
