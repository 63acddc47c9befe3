"""Collecting and storing experience: rollouts, returns, buffers, recordings and evaluation."""
