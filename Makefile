# onnxruntime, which ASR requires, has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/.venv/bin:$(PATH)
INSTALL = .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable

MARKERS = not slow

.PHONY: run test test-all unit bench gpu

run: .venv/run.ok
	.venv/bin/cookietheft run

test: .venv/dev.ok
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder -m "$(MARKERS)"

test-all: MARKERS =
test-all: test

unit: .venv/dev.ok
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 -m "not pipeline"

# `make bench ONLY="embedding contrastive"` runs only the named benchmarks.
bench: .venv/bench/ok
	.venv/bench/bin/python -m benchmarks $(ONLY)

# Compares every method's results on a CUDA GPU and on the CPU, then runs speed benchmarks with random weights.
# It installs nothing, and needs no network access.
INSTALLED = $(firstword $(wildcard .venv/bin/python) $(PYTHON))
gpu: export HF_HUB_OFFLINE = 1
gpu:
	$(INSTALLED) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA GPU')"
	OMP_NUM_THREADS=2 $(INSTALLED) -m pytest --quiet --tb short --numprocesses 4 tests/methods/test_cuda.py
	COOKIETHEFT_BENCH_RANDOM=1 $(INSTALLED) -m benchmarks embedding contrastive gpnet bilingual

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/run.ok: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) .
	touch $@

# OpenVINO needs an older NumPy than the tests use, so the benchmarks have their own environment.
.venv/bench/ok: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv/bench
	grep -v '^numpy==' constraints.txt > .venv/bench/constraints.txt
	.venv/bench/bin/python -m pip install --quiet --constraint .venv/bench/constraints.txt --editable '.[audio,bench,grammar]'
	touch $@

.venv/%.ok: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) '.[$*]' --no-compile
	touch $@
