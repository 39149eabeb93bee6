"""The gateway: an OpenAI-compatible proxy that marks the replies of the server behind it."""
