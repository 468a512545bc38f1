PYTHON ?= python3
BIN := .venv/bin
# Each of these is compiled, so a change to one needs a new build.
HOT_LOOPS := $(shell grep -rlx 'import cython' milter --include='*.py')

.PHONY: demo test lint format build benchmark clean

demo: build
	$(BIN)/spamicity demo

test: build .venv/test-tools
	$(BIN)/pytest $(ARGS)

lint: build .venv/test-tools .venv/lint-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/lint-tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

build: .venv/built

clean:
	rm -rf .venv build dist milter/*.egg-info
	find milter -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(HOT_LOOPS) | $(BIN)/pip
	find milter -name '*.so' -delete
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test-tools: pyproject.toml | .venv/built
	$(BIN)/pip install --quiet --editable '.[test]'
	$(BIN)/pip install --quiet pymilter 2>/dev/null || echo "pymilter needs libmilter and a C compiler; its tests will be skipped"
	touch $@

.venv/lint-tools: pyproject.toml | .venv/built
	$(BIN)/pip install --quiet --editable '.[lint]'
	touch $@
