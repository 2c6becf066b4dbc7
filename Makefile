PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install demo test lint

install: $(VENV)/installed

demo: install
	$(BIN)/ca-keras demo --out=demo

test: $(VENV)/installed-tools
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/installed-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/installed-tools: $(VENV)/installed
	$(BIN)/pip install -q -c constraints.txt -e '.[pretrained,test,lint]'
	touch $@
