"""Carries changes to the text of a web page or a Word file back into the file."""
