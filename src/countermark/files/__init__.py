"""File formats: reading the text in them, rewriting it, and writing files atomically."""
