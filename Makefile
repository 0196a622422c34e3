# `make demo` and `make test` need only Python 3.11+ and make: they set up .venv from pinned versions.

PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
# The generator of the stubs is old on purpose, and has no wheel for a later Python.
STUBS_PYTHON ?= python3.11
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
STUBS := slatewise_client/v1
BUF ?= $(or $(wildcard .tools/bin/buf),buf)

.PHONY: help demo test lint bench stubs generate lint-proto pins
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-11s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.runtime ## See a real server turn a repetitive ranking into a diverse one
	@$(BIN)/slatewise demo

test: $(VENV)/.dev ## Run the tests; ARGS go to pytest
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.dev ## Check style, types, and that imports run one way with no cycle
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: $(VENV)/.dev ## Run the benchmarks; ARGS go to `python -m benchmarks`
	$(BIN)/python -m benchmarks $(ARGS)

# The proto's folder is mapped onto the client's, so that the stubs import no `slatewise` package.
protoc = .venv-stubs/bin/python -m grpc_tools.protoc -I$(STUBS)=protos/slatewise/v1 \
	--python_out=$(1) --pyi_out=$(1) --grpc_python_out=$(1) $(STUBS)/rerank.proto

stubs: .venv-stubs/.ready ## Generate the Python stubs from the proto
	$(call protoc,client)

generate: stubs $(VENV)/.dev ## Generate the stubs and the generated files under deploy/
	$(BIN)/python -m deploy.generate

lint-proto: .venv-stubs/.ready ## Lint the proto with buf, and fail if the stubs are stale
	$(BUF) lint
	rm -rf build/stubs && mkdir -p build/stubs
	$(call protoc,build/stubs)
	@diff -rq -x __init__.py -x __pycache__ build/stubs/$(STUBS) client/$(STUBS) \
		|| { echo "The stubs are stale: run 'make stubs'."; exit 1; }

compile = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command 'make pins' $(ARGS)

pins: $(BIN)/python ## Pin what pyproject.toml asks for; ARGS=--upgrade moves to the newest versions
	$(BIN)/python $(INSTALL) uv
	$(compile) pyproject.toml -o requirements.txt
	$(compile) pyproject.toml --extra dev -c requirements.txt -o requirements/dev.txt
	printf 'hatchling\neditables\n' | $(compile) - -c requirements/dev.txt -o requirements/build.txt

$(BIN)/python:
	$(or $(PYTHON),$(error Slatewise needs Python 3.11 or later; name one with PYTHON=...)) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements.txt requirements/build.txt | $(BIN)/python
	@echo "Installing Slatewise into $(VENV)"
	@$(BIN)/python $(INSTALL) -r requirements.txt -r requirements/build.txt
	@$(BIN)/python $(INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements/dev.txt
	@echo "Installing the development tools into $(VENV)"
	@$(BIN)/python $(INSTALL) -r requirements/dev.txt
	@touch $@

.venv-stubs/.ready: requirements/stubs.txt
	$(STUBS_PYTHON) -m venv --clear .venv-stubs
	.venv-stubs/bin/python $(INSTALL) -r $<
	@touch $@
