"""Schemes that mark the choice of tokens."""
