"""The layout scheme: it moves the words of an existing document, and keeps the original."""
