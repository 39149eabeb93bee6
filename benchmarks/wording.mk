# The wording runs in docs/figures.md: about 25 minutes on one core. The trials resume.

figures-wording: .venv/resources
	$(BIN)/python benchmarks/wording.py trials
	$(BIN)/python benchmarks/wording.py quality
	$(BIN)/python benchmarks/wording.py speed
	$(BIN)/python benchmarks/wording.py table
