PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

SITE_TOOLS := $(VENV)/.run playground/node_modules/.package-lock.json
BUILD_SITE = $(BIN)/python playground/tools/build.py $(if $(COURSE),--course "$(COURSE)")
PORT ?= 8000

.PHONY: site playground lint-site test-site run test test-slow test-arm test-tileir lint docs reference hooks vscode

run: $(VENV)/.run
	$(BIN)/tilebasic programs/matmul.tbas

test: $(VENV)/.test
	$(BIN)/python -m compileall -q tilebasic  # many tests start Python, which may not cache it
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q -m "not slow and not tileir"

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q -m "slow and not tileir"

test-tileir: $(VENV)/.test $(VENV)/.tileir
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q -m tileir --assemble sm_90/sm_100/sm_120 \
		tests/kernels tests/devices/tileir

test-arm: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q tests/kernels --arm

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/tilebasic format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pre-commit validate-config .pre-commit-config.yaml

docs: $(VENV)/.docs
	$(BIN)/python docs/site/build.py

site: $(SITE_TOOLS)
	$(BUILD_SITE)

playground: $(SITE_TOOLS)
	$(BUILD_SITE) --serve $(PORT)

lint-site: playground/node_modules/.package-lock.json
	cd playground && npm run --silent lint

test-site: site
	cd playground && PYTHON="$(abspath $(BIN))/python" npm test --silent

reference: $(VENV)/.run
	$(BIN)/python docs/generate.py

vscode: $(VENV)/.run
	$(BIN)/python vscode/build.py

hooks: $(VENV)/.lint
	$(BIN)/pre-commit install

playground/node_modules/.package-lock.json: playground/package-lock.json
	cd playground && npm ci --ignore-scripts

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.tileir: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
