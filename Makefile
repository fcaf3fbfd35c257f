PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
OWN_CMDSTAN := $(CURDIR)/.tools/cmdstan/bin/cmdstan
PYTEST_ARGS ?=
READING_TIMES ?= ../shared/data/gibsonwu2012data.txt
# Slow even without sampling.
SLOW_TESTS := acceptance features api/test_saved_fixture.py families/test_family_moments.py fitting/test_run_jobs.py \
	pruning/test_pruning_screen.py stan/test_exactness.py stan/test_likelihood_statements.py test_notebooks.py test_packaging.py

.PHONY: example quick test test-windows lint format docs outputs cmdstan

example: .venv/.examples
	$(BIN)/python examples/quickstart.py

quick: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -p tests.quick -m "not cmdstan" \
		$(addprefix --ignore tests/,$(SLOW_TESTS)) $(PYTEST_ARGS)

test: .venv/.dev cmdstan
	if [ -f "$(OWN_CMDSTAN)/makefile" ]; then export CMDSTAN="$${CMDSTAN:-$(OWN_CMDSTAN)}"; fi; \
	$(BIN)/python -m pytest -n 2 --dist loadfile $(PYTEST_ARGS)

test-windows: $(BIN)/uv
	.ci/test-windows $(BIN)/uv "$(or $(CONDA),$(error This needs micromamba or conda))" $(PYTEST_ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

# Reruns the README and the tutorials, and writes their output and figures into them.
outputs: .venv/.dev
	$(BIN)/python docs/outputs.py $(READING_TIMES) $(PAGES)

# An installed CmdStan is used if the library accepts it; otherwise one is put in .tools.
cmdstan: .venv/.dev
	@if $(BIN)/python -c "from brmspy.backends import get_backend; get_backend('cmdstan')" 2>/dev/null; then :; \
	elif [ -f .tools/cmdstan/.complete ]; then :; \
	elif [ -n "$(CONDA)" ]; then \
		echo "Installing CmdStan and its compiler in .tools"; \
		rm -rf .tools/cmdstan; \
		"$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.tools/cmdstan" \
			--override-channels --channel conda-forge cmdstan=2.39 && touch .tools/cmdstan/.complete; \
	else \
		echo "The tests need CmdStan 2.37 or later. Install micromamba or conda, and run this again," >&2; \
		echo "or set CMDSTAN to its folder. '$(BIN)/pytest' runs the tests that do not need it." >&2; \
		exit 1; \
	fi

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.examples .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable ".[$*]"
	touch $@
