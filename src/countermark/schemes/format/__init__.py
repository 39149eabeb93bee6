"""Schemes that mark how existing text is encoded."""
