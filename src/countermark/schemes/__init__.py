"""The registry of schemes."""
