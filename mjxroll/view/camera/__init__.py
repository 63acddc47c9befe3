"""Renders a model's cameras inside the step. It is plain JAX, so all back ends give one picture."""
