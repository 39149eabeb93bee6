"""Benchmarks of audits, trigger marks and marks in weights."""
