"""States and their lifecycle: reset, step, restart."""
