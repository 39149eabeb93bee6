"""Benchmarks of marks that are added to existing text."""
