"""Reading, cleaning and tokenizing text."""
