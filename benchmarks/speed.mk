# The figures in docs/figures.md that need the peers. engines.mk installs those.

figures-step_speed figures-ids_speed: figures-%: benchmarks/%.py runs/peers/installed | runs/keys
	$(PEERS_PYTHON) $<
