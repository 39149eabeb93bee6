"""Causal language models, local or behind an endpoint: loading, decoding and scoring."""
