"""Terrain: generating a height field, putting it into a model, and reading heights from it."""
