"""Measurements of a key: on a model (`eval`), a corpus (`calibrate`) or a server (`probe`)."""
