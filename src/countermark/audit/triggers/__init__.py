"""Trigger marks: backdoors that teach a model to follow a trigger with a keyed target."""
