# The second tokenizers engine and Ray: their tests, and the figures in docs/figures.md.

# transformers needs tokenizers 0.2x, so version 1 lies beside the environment and goes before it.
TOKENIZERS_1 := .venv/tokenizers-1
ON_TOKENIZERS_1 = PYTHONPATH=$(CURDIR)/$(TOKENIZERS_1)

.PHONY: test-tokenizers-1 test-ray figures-text figures-scan

$(TOKENIZERS_1): | .venv/installed
	$(BIN)/pip install --quiet --no-deps --target $@ tokenizers==1.0.1

test-tokenizers-1: .venv/resources $(TOKENIZERS_1)
	$(ON_TOKENIZERS_1) $(BIN)/python -c "import tokenizers; tokenizers.CompiledTokenizer"
	$(ON_TOKENIZERS_1) $(BIN)/pytest tests/text/test_tokenizer.py tests/text/test_embedding.py \
		tests/schemes/test_golden.py \
		tests/detection/test_batches.py tests/detection/test_detector.py tests/detection/test_scan.py

test-ray: .venv/installed
	tools/loopback-only $(BIN)/pytest tests/detection/on_ray.py

figures-text: $(TOKENIZERS_1) | runs/keys
	$(BIN)/python benchmarks/text_speed.py
	$(ON_TOKENIZERS_1) $(BIN)/python benchmarks/text_speed.py

figures-scan: $(TOKENIZERS_1) | runs/keys
	$(ON_TOKENIZERS_1) $(BIN)/python benchmarks/scan_scale.py
