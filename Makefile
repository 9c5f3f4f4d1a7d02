PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROTO := pipeline/dumpline/formats/mindspore
BUILD_FILES := pyproject.toml setup.py $(wildcard pipeline/dumpline/kernel/native/*)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Most modules of a framework or a tool are never loaded, so none is compiled ahead.
INSTALL_TOOLS := $(INSTALL) --no-compile
# A part of MindSpore 2.10 is built for NumPy 1. Under NumPy 2, the first `tensor + 1.0` in PyNative mode raises.
FRAMEWORKS := mindspore==2.10.0 torch==2.13.0 mindstudio-probe==26.2.0 'numpy<2' \
	transformers==5.27.1 accelerate==1.16.0 peft==0.22.0 trl==1.21.0 lightning==2.6.6

# These start, kill and wait for real workers and watchers, which takes a few seconds for each test.
CLUSTER_TESTS := tests/workers tests/deploy tests/submit/test_push.py tests/submit/test_watch.py \
	tests/attempts/test_naming.py tests/blobs/test_redis_cluster.py tests/watchpoints/test_webhook.py \
	tests/engine/test_pool.py tests/web/test_team_server.py

WEB_FILES := $(shell find web -name node_modules -prune -o -type f ! -name schema.d.ts -print)
INTERFACE := pipeline/dumpline/server/static/index.html

# The tests start hundreds of processes, each of which would compile the library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster test-frameworks test-tools lint bench proto web

# The example has a fault, so status 1 is the right one.
demo: $(VENV)/installed
	$(BIN)/dumpline analyze examples/sensors; test $$? -eq 1

# Tests also wait, so there are more processes than a laptop's two cores.
test: test-tools
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(addprefix --ignore=,$(CLUSTER_TESTS)) $(ARGS)

test-cluster: test-tools
	$(BIN)/pytest -n 3 --dist loadfile $(CLUSTER_TESTS) $(ARGS)

test-tools: $(VENV)/installed-dev
	scripts/install-servers
	! command -v npm >/dev/null || $(MAKE) web

test-frameworks: $(VENV)/installed-dev
	scripts/install-servers
	$(INSTALL_TOOLS) $(FRAMEWORKS)
	$(BIN)/pytest -n 2 --dist loadfile tests/frameworks $(ARGS)

lint: $(VENV)/installed-dev web/node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m dumpline.server | npm --prefix web run --silent types
	npm --prefix web run --silent lint

web: $(INTERFACE)

bench: test-tools
	$(INSTALL_TOOLS) $(FRAMEWORKS) scikit-learn
	$(BIN)/python -m benchmarks $(ARGS)

proto: $(VENV)/installed-dev
	$(BIN)/python -m grpc_tools.protoc -I $(PROTO) -o $(PROTO)/debug_graph.desc debug_graph.proto

$(INTERFACE): $(WEB_FILES) web/node_modules/installed
	npm --prefix web run --silent build

web/node_modules/installed: web/package.json web/package-lock.json
	npm --prefix web ci --silent
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILD_FILES) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(BUILD_FILES) | $(BIN)/python
	$(INSTALL_TOOLS) --editable '.[dev]'
	touch $@ $(VENV)/installed
