# The longer runs of distillation. figures-distillation and figures-triggers make the others.

figures-distillation-long: | .venv/installed
	$(BIN)/python benchmarks/distillation.py full many-samples
