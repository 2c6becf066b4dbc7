PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLER ?= $(BIN)/pip install -q
PYTEST = $(BIN)/pytest -q -n 2 --dist loadfile --durations=10

.PHONY: install demo test test-slow lint

install: $(VENV)/installed

demo: install
	$(BIN)/ca-keras demo --out=demo

test: $(VENV)/installed-tools
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-tools
	$(PYTEST) -m slow

lint: $(VENV)/installed-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALLER) -c constraints.txt -e .
	touch $@

$(VENV)/installed-tools: $(VENV)/installed
	$(INSTALLER) -c constraints.txt -e '.[pretrained,test,lint]'
	touch $@
