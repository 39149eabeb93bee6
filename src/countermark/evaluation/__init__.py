"""Experiments that measure a key on a real model."""
