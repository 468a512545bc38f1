PYTHON ?= python3
BIN := .venv/bin
# Each of these is compiled, so a change to one needs a new build.
HOT_LOOPS := $(shell grep -rlx 'import cython' milter --include='*.py')

.PHONY: demo test test-install lint format docs dist build clean

demo: build
	$(BIN)/spamicity demo

test: build .venv/test-tools
	$(BIN)/pytest $(ARGS)

test-install: build .venv/test-tools
	$(BIN)/pytest -m install $(ARGS)

lint: build .venv/test-tools .venv/lint-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/lint-tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: build
	$(BIN)/python tools/settings_page.py > docs/settings.md

dist: .venv/test-tools
	$(BIN)/python -m build

build: .venv/built

clean:
	rm -rf .venv build dist milter/*.egg-info
	find milter -name '*.so' -delete

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py milter/spamicity/pointers.pxd $(HOT_LOOPS) | $(BIN)/pip
	@echo 'Installing into .venv and compiling, which takes a minute or two.'
	find milter -name '*.so' -delete
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q milter
	touch $@

# The name means the copy just installed, so pip adds the extra without compiling again.
.venv/test-tools: pyproject.toml | .venv/built
	$(BIN)/pip install --quiet 'spamicity[test]'
	$(BIN)/pip install --quiet pymilter 2>/dev/null || echo "pymilter needs libmilter and a C compiler; its tests will be skipped"
	touch $@

.venv/lint-tools: pyproject.toml | .venv/built
	$(BIN)/pip install --quiet 'spamicity[lint]'
	touch $@
