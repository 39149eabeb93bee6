"""The small pinned models that sentence and wording marks depend on. None needs torch."""
