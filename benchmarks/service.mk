# The service's runs in docs/figures.md. Their marked texts come from figures-robustness and
# figures-payload-steered, and are generated if those have not run.

figures-service: | runs/keys
	$(BIN)/python benchmarks/service_load.py 300 one-key
	$(BIN)/python benchmarks/service_load.py 10 eight-keys payload timing

fuzz-service: .venv/installed
	FUZZ_EXAMPLES=500 $(BIN)/pytest -s tests/service/test_spec.py
