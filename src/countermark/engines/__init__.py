"""Marking inside a model's sampling loop."""
