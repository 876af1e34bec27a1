PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
AGENTS := .cache/agents
AGENT_PACKAGES := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5 \
	@google/gemini-cli@0.72.0 @github/copilot@1.0.102

.PHONY: run test lint format docs bench clean test-prerequisites system-programs

run: $(VENV)/.installed
	@$(BIN)/heeded report --or-demo

test: test-prerequisites
	$(BIN)/pytest --numprocesses auto $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Writes the command reference, and appends what is newly public to tests/compatibility/public.
docs: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m compatibility.reference
	PYTHONPATH=tests $(BIN)/python -m compatibility.promises

# Every script runs, and the target fails if any of them missed a target.
bench: $(VENV)/.installed-dev
	@status=0; for script in benchmarks/bench_*.py; do $(BIN)/python $$script || status=1; done; exit $$status

clean:
	rm -rf $(VENV) .cache

# Everything that the tests need. Give each program or browser a rule of its own, and list it here.
test-prerequisites: $(VENV)/.installed-dev $(AGENTS)/.installed system-programs

# OpenCode needs ripgrep, and the pages' tests Chromium.
# Without the right to install, the tests that need a missing program skip.
system-programs:
	@missing=; command -v bwrap >/dev/null || missing=bubblewrap; command -v rg >/dev/null || missing="$$missing ripgrep"; \
	command -v chromium >/dev/null || missing="$$missing chromium"; \
	[ -n "$$missing" ] || exit 0; [ "$$(id -u)" = 0 ] || sudo='sudo -n'; \
	{ $$sudo apt-get -qq update && $$sudo apt-get -qq install $$missing; } >/dev/null 2>&1 \
	|| echo "Could not install" $$missing". On Debian or Ubuntu, run: sudo apt-get install" $$missing >&2

# The stamp holds the pins, so that only a change to them installs again.
ifneq ($(shell cat $(AGENTS)/.installed 2>/dev/null),$(AGENT_PACKAGES))
.PHONY: $(AGENTS)/.installed
endif
$(AGENTS)/.installed:
	@if command -v npm >/dev/null; then \
		npm install --prefix $(AGENTS) --no-package-lock --save-exact --no-audit --no-fund --loglevel error \
			--ignore-scripts $(AGENT_PACKAGES) \
		&& node $(AGENTS)/node_modules/@anthropic-ai/claude-code/install.cjs \
		&& node $(AGENTS)/node_modules/opencode-ai/postinstall.mjs \
		&& echo '$(AGENT_PACKAGES)' > $@; \
	else echo "The tests of the real agents need Node.js 20 or later, with npm. Install it from nodejs.org." >&2; fi

test-prerequisites: .cache/axe/.installed
.cache/axe/.installed:
	@if command -v npm >/dev/null; then \
		npm install --prefix $(@D) --no-package-lock --save-exact --no-audit --no-fund --loglevel error \
			--ignore-scripts axe-core@4.14.1 && touch $@; \
	else echo "The test of accessibility needs npm. Install Node.js from nodejs.org." >&2; fi

# Harbor as a whole needs Python 3.12 and many packages. Its validators need only pydantic and toml.
test-prerequisites: .cache/harbor/.installed
.cache/harbor/.installed: | $(BIN)/python
	$(PIP) --upgrade --target $(@D) --no-deps --no-compile --ignore-requires-python harbor==0.26.0
	$(PIP) --upgrade --target $(@D) 'pydantic>=2,<3' 'toml>=0.10'
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ $(VENV)/.installed
