"""A keyed random linear fountain code: any large enough part of a text holds the whole message."""
