"""Shows a model in a browser, through viser. `shapes` and `stage` need the `viewer` extra."""
