PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/ortperf/runtime/*.pyx src/ortperf/runtime/*.pxd src/ortperf/runtime/*.h src/ortperf/runtime/*/*.pxi)
WINE := $(BIN)/python tests/windows/wine.py
ROOTS := $(BIN)/python tests/foreign/roots.py
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-slow test-gpu test-windows test-foreign lint asan bench schema clean

demo: .venv/installed
	$(BIN)/python examples/make_model.py build/demo.onnx
	$(BIN)/ortperf run build/demo.onnx

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the source again.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 2

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m slow -rs

# It installs and downloads nothing. It uses the Python in which ortperf, pytest and a runtime with CUDA are installed.
test-gpu:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m pytest -q -m gpu -rs tests/gpu

# Needs Wine, MinGW and micromamba: see docs/install.md. -B keeps bytecode with Windows paths out of tests/.
test-windows: .tools/windows/compiled
	$(WINE) install
	$(WINE) python -B -m pytest -q -m windows -rs -p no:cacheprovider tests/windows

# Needs Linux 6.7 or newer on x86-64, apt and sshd. It downloads about 1 GB.
test-foreign: .tools/roots/prepared
	$(ROOTS) install
	$(BIN)/pytest -q -m foreign -rs tests/foreign

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Start-up is timed with the bytecode that a normal install has, even under PYTHONDONTWRITEBYTECODE.
bench: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pip install -q mlcommons-loadgen onnxruntime-genai
	$(BIN)/python -m benchmarks $(ONLY)

asan: .venv/installed-dev
	rm -rf build/asan build/lib.* build/temp.*
	CFLAGS="-fsanitize=address -g -O1" LDFLAGS=-fsanitize=address $(BIN)/python -m pip install -q --no-deps --target build/asan .
	PYTHONPATH=build/asan PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" $(BIN)/pytest -q tests/runtime/test_session*.py -k "not leak"
	rm -rf build/lib.* build/temp.*

schema: .venv/installed-dev
	$(BIN)/python tools/generate.py

clean:
	rm -rf .venv .tools build dist src/*.egg-info src/ortperf/runtime/*.so

# Needs micromamba. The slow tests that use these are skipped without them.
.tools/installed: Makefile
	micromamba create -y -q -p $(CURDIR)/.tools/vulkan -c conda-forge mesa-lavapipe libvulkan-loader
	micromamba create -y -q -p $(CURDIR)/.tools/headers -c conda-forge --no-deps onnxruntime-cpp=1.24.2
	micromamba create -y -q -p $(CURDIR)/.tools/ci -c conda-forge actionlint git-lfs shellcheck
	touch $@

.tools/windows/prepared: pyproject.toml tests/windows/wine.py | $(BIN)/python
	$(WINE) prepare
	touch $@

.tools/windows/compiled: .tools/windows/prepared $(BUILD_INPUTS)
	$(WINE) compile
	touch $@

.tools/roots/prepared: $(BUILD_INPUTS) tests/foreign/roots.py | .venv/installed-dev
	$(ROOTS) prepare
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[cpu,hub]"
	touch $@

.venv/installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ .venv/installed
