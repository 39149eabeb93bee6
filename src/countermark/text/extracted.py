"""Text that was taken out of a file of another format."""


class Extracted(str):
    """The format may have changed its spacing, so a broken seal does not show an edit."""
