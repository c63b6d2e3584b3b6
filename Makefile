PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint lock

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("tracegen needs Python 3.11 to 3.13; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

demo: install
	$(BIN)/tracegen capture kernel=ops backend=estimate
	$(BIN)/tracegen split root=data/estimated
	$(BIN)/python train.py experiment=l2_classifier root=data/estimated
	$(BIN)/python evaluate.py

test: install
	$(BIN)/pytest -q -n 2 -m "not slow"

test-slow: install
	$(BIN)/pytest -q -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is in .venv. PyTorch's local tag (+cpu) is dropped, so that pip takes the platform's build.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
