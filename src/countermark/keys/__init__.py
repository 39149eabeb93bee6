"""Profiles, and the keyring that stores them."""
