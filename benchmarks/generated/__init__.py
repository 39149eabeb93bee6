"""Benchmarks of marks that are written while a model generates."""
