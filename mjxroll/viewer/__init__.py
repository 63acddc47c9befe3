"""The live viewer. Only `play`, `session` and `newest_policy` load without the `viewer` extra."""
