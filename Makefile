PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs vignettes bench peers

demo: .venv/.base
	$(BIN)/python vignettes/demo.py

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

vignettes: .venv/.dev
	$(BIN)/python vignettes/render.py
	$(BIN)/python vignettes/demo.py > /dev/null && cp demo.png docs/demo.png

docs: .venv/.dev
	$(BIN)/mkdocs build --strict --quiet

# Run one with, for instance, `make bench ONLY=speed`.
ONLY ?= speed accuracy real recovery calibration
bench: .venv/.dev peers
	for name in $(ONLY); do $(BIN)/python benchmarks/$$name.py || exit 1; done

peers: .peers/python .peers/r

.peers/python:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet pandas pygam==0.12.0 generalized-additive-models==0.4.3

.peers/r:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge \
		r-scam r-mgcv r-mass r-jsonlite

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable ".[dev]"
	touch $@
