"""Saving and restoring a run's checkpoints."""
