"""Text on its way to a detector: normalising it, tokenizing it, and mapping offsets back."""
