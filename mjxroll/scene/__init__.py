"""Loading MuJoCo models, composing them into a `Scene`, and looking up their elements."""
