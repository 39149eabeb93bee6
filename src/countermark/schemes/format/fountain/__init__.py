"""The fountain code, which spreads a message over carriers so that any large part holds it."""
