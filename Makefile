PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-gpu capture-starter gpu-bundle models lint lock

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("tracegen needs Python 3.11 to 3.13; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

MEASURED := $(wildcard data/starter/kernels)

demo: install
ifdef MEASURED
	$(BIN)/python train.py experiment=l2_classifier
else
	$(BIN)/python tracegen/run.py kernel=all backend=estimate root=data/simulated-demo
	$(BIN)/tracegen split root=data/simulated-demo
	$(BIN)/python train.py experiment=l2_classifier root=data/simulated-demo
endif
	$(BIN)/python evaluate.py

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow and not gpu"

test-slow: install
	$(BIN)/pytest -q -m slow

# These two run from a checkout that is not installed, as on a borrowed GPU machine.
RUN := $(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON))
OUT ?= .
SHARED ?= $(firstword $(wildcard ../shared shared))
KERNELBENCH ?= $(firstword $(wildcard KernelBench ../KernelBench))
BACKENDBENCH ?= $(wildcard $(SHARED)/workloads/operator_logs)
BENCH_CASES ?= $(wildcard $(SHARED)/workloads/bench_cases)

test-gpu:
	$(RUN) -m pytest -q -rs -m gpu tests/gpu

capture-starter:
	$(RUN) -m tracegen starter "out=$(OUT)" "kernelbench=$(KERNELBENCH)" \
		"backendbench=$(BACKENDBENCH)" "bench_cases=$(BENCH_CASES)" $(ARGS)

gpu-bundle: install
	$(BIN)/python bundle/make.py build/gpu-bundle "--kernelbench=$(KERNELBENCH)" \
		"--backendbench=$(BACKENDBENCH)" "--bench_cases=$(BENCH_CASES)"

# Works in a folder of its own, where the default corpus is the starter alone.
# The profiles are downloaded, unless SHARED is a folder with copies of them.
# The benchmark comes last, since it can take hours.
APART := cd build/models && ../../$(BIN)/tracegen

models: install
	rm -rf build/models && mkdir -p build/models
ifdef MEASURED
	$(APART) train experiment=l2_classifier channels=counters folds=5 out=counters $(ARGS)
	$(APART) show data/combined
	cp build/models/counters/model.ckpt models/counters.ckpt
endif
	$(APART) train experiment=launch_classifier data=public "data.source=$(abspath $(SHARED))" folds=5 out=launch $(ARGS)
	cp build/models/launch/model.ckpt models/launch.ckpt
ifdef MEASURED
	$(APART) benchmark folds=5 out=benchmark $(ARGS)
endif

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is in .venv. PyTorch's local tag (+cpu) is dropped, so that pip takes the platform's build.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' | grep -vxFf .ci/cuda-requirements.txt > requirements.lock
