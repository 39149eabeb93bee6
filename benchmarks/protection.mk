# The audits in docs/figures.md, each of which also has its own figures-NAME target.
figures-protection-all: figures-protection figures-protection_text figures-protection_rag \
	figures-protection_innocent figures-protection_contamination

# A model of full size for each key alone.
figures-protection-long: | .venv/installed
	$(BIN)/python benchmarks/protection.py open_weights_long
