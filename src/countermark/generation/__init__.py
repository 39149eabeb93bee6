"""Writing marked text, and checking that the mark took."""
