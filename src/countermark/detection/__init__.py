"""Searching a text for the marks of many keys."""
