"""Marking text that already exists: by a scheme's editor, or by having a model reword it."""
