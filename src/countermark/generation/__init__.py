"""Generating marked replies, and checking that each carries its mark."""
