"""Left-right symmetry: how a model, its observations and its actions mirror."""
