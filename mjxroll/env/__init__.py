"""`Env` and `State`, and the order of work in a step and in a reset."""
