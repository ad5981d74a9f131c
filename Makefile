PYTHON ?= python$(shell cat .python-version)
PEERS_PYTHON ?= python3.12
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PROTOS := $(sort $(wildcard protos/backlist/v1/*.proto))
STUBS ?= src
ENGINE ?= docker

.PHONY: demo test lint format protos peers benchmark containers

demo: .venv/installed
	$(BIN)/backlist demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

protos: .venv/installed-dev
	mkdir -p $(STUBS)/backlist/v1
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -I protos --python_out=$(STUBS) \
		--grpc_python_out=$(STUBS) --mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) \
		--include_source_info --descriptor_set_out=$(STUBS)/backlist/v1/descriptors.binpb $(PROTOS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Backlist into .venv; the first time takes a few minutes."
	$(INSTALL) --editable ".[cpu]"
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[cpu,dev]"
	touch $@

# The benchmarks' peers get an environment of their own: RecBole needs NumPy 1, and so Python 3.12.
peers: .peers/installed

.peers/installed: benchmarks/peers/requirements.txt
	$(PEERS_PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --requirement $<
	.peers/bin/pip install --quiet --no-deps recbole==1.2.1 rectools
	touch $@

benchmark: .venv/installed-dev peers
	$(BIN)/python benchmarks/everything.py --data $(or $(DATA),$(error set DATA to the folder of public data sets)) $(ONLY)

containers: .venv/installed
	$(BIN)/python benchmarks/containers.py --engine $(ENGINE) --build-options="$(BUILD_OPTIONS)"
