"""Loads MuJoCo models, composes them into a `Scene`, and looks up their elements.

`scene.py` defines `Scene`, `fields/` applies each of its fields, and `loading/` reads model files.
Most other files answer questions about a compiled model, such as which ids a name pattern matches.
"""
