PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin

.PHONY: demo test test-lowest lint

demo: .venv/installed
	$(BIN)/countermark demo

test: .venv/resources
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The lowest versions that pyproject.toml allows. What needs no torch gets an environment of its
# own, and the lowest transformers and peft go before .venv's, over its torch.
LOWEST := .venv/lowest
INSTALL_LOWEST = $(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct

test-lowest: .venv/resources
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(INSTALL_LOWEST) --editable ".[code,layout,pages,probe,serve,tables,wording]"
	$(BIN)/uv pip install --quiet --python $(LOWEST) httpx hypothesis matplotlib pytest python-docx scipy
	cp -r .venv/lib/python3*/site-packages/en_core_web_sm* $(LOWEST)/lib/python3*/site-packages/
	NUMBA_CACHE_DIR=$(LOWEST)-numba $(LOWEST)/bin/pytest --quiet \
		tests/schemes/test_golden.py tests/text/test_tokenizer.py tests/files/test_records.py \
		tests/service/test_api.py tests/cli/test_probe.py
	$(INSTALL_LOWEST) --no-deps --target $(LOWEST)/over-torch \
		$$(grep -oE '(peft|transformers)>=[0-9.]+' pyproject.toml)
	OMP_NUM_THREADS=1 PYTHONPATH=$(LOWEST)/over-torch $(BIN)/pytest --quiet \
		tests/engines/test_dropped_watermark.py tests/engines/test_kv_cache.py \
		tests/training/test_finetune.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/lint_schemes.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# spaCy's model is on GitHub, which some networks block. conda-forge has the same release.
.venv/resources: .venv/installed
ifneq ($(shell command -v micromamba),)
	rm -rf .venv/parser
	micromamba create -qy -p ./.venv/parser -c conda-forge --no-deps spacy-model-en_core_web_sm=3.8.0
	cp -r .venv/parser/en_core_web_sm* .venv/lib/python3*/site-packages/
endif
	$(BIN)/countermark resources
	touch $@

include tests/targets.mk
