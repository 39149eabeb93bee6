"""Null distributions, their tails, and corrections for searching."""
