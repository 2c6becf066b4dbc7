PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLER ?= $(BIN)/pip install -q
TFX_VENV ?= .venv-tfx
PYTEST = $(BIN)/pytest -q -n 2 --dist loadfile --durations=10

.PHONY: install demo test test-slow lint tfx

install: $(VENV)/installed

demo: install
	$(BIN)/ca-keras demo --out=demo

test: $(VENV)/installed-tools
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-tools
	$(PYTEST) -m slow

# Runs the pipeline with FLAGS, or else its tests, with the setting that TFX's own image has.
tfx: $(TFX_VENV)/installed
ifdef FLAGS
	$(TFX_VENV)/bin/tfx-python pipelines/tfx_pipeline.py $(FLAGS)
else
	TF_USE_LEGACY_KERAS=1 $(TFX_VENV)/bin/tfx-python -m pytest -q -rs tests/pipelines/test_tfx.py
endif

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

$(TFX_VENV)/installed: setup.cfg constraints-tfx.txt pipelines/tfx_setup.sh
	PYTHON=$(PYTHON) pipelines/tfx_setup.sh $(TFX_VENV)
	touch $@
