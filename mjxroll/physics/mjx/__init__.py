"""The `mjx` back end: MJX's JAX implementation, on any device."""
