PYTHON ?= python3
BIN := .venv/bin
# Each of these is compiled, so a change to one needs a new build.
HOT_LOOPS := $(shell grep -rlx 'import cython' milter --include='*.py')

ASAN := build/asan
ASAN_TESTS := $(addprefix tests/unit/test_,classifier_textbook.py classifier_weighted.py evasion.py fields_and_links.py \
	fuzz_targets.py invariants.py milter_protocol.py reading.py)
# Python's own allocator would hide each object's bounds. Python frees little at exit, so leaks are ignored.
WITH_ASAN = LD_PRELOAD=$(shell gcc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 \
	PYTHONMALLOC=malloc PYTHONPATH=$(CURDIR)/$(ASAN)/lib

.PHONY: demo test test-quick test-asan test-install lint format docs dist build clean

demo: build
	$(BIN)/spamicity demo

test: build .venv/test-tools
	$(BIN)/pytest $(ARGS)

test-quick: build .venv/test-tools
	$(BIN)/pytest tests/unit $(ARGS)

# A report ends the process at once, so pytest must not capture what is written to standard error.
test-asan: $(ASAN)/built .venv/test-tools
	$(WITH_ASAN) $(BIN)/python -c 'from spamicity.tokenizer import tokenset; assert "/$(ASAN)/" in tokenset.__file__'
	$(WITH_ASAN) FUZZ_RUNS=5000 $(BIN)/pytest --capture=sys $(ASAN_TESTS) $(ARGS)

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

.venv/built: pyproject.toml setup.py $(shell find milter -name '*.pxd') $(HOT_LOOPS) | $(BIN)/pip
	@echo 'Installing into .venv and compiling, which takes a minute or two.'
	find milter -name '*.so' -delete
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q milter
	touch $@

# It is built from a copy, so that no object file is shared with another build.
$(ASAN)/built: pyproject.toml setup.py $(shell find milter -name '*.py' -o -name '*.pxd') | $(BIN)/pip
	rm -rf $(ASAN)
	mkdir -p $(ASAN)/source
	cp -RL pyproject.toml setup.py README.md LICENSE milter $(ASAN)/source
	find $(ASAN) -name '*.so' -delete
	CC=gcc SPAMICITY_CFLAGS='-O0 -g1 -fsanitize=address' \
		$(BIN)/pip install --quiet --no-deps --target $(ASAN)/lib $(ASAN)/source
	@# A module that fails to compile is left as Python without an error.
	grep -l __asan_init $(HOT_LOOPS:milter/%.py=$(ASAN)/lib/%.*.so) > /dev/null
	touch $@

# The name means the copy just installed, so pip adds the extra without compiling again.
.venv/test-tools: pyproject.toml | .venv/built
	$(BIN)/pip install --quiet 'spamicity[test]'
	$(BIN)/pip install --quiet pymilter 2>/dev/null || echo "pymilter needs libmilter and a C compiler; its tests will be skipped"
	touch $@

.venv/lint-tools: pyproject.toml | .venv/built
	$(BIN)/pip install --quiet 'spamicity[lint]'
	touch $@
