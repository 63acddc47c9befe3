"""Learners, their parts, and training runs. Importing one of these modules loads flax and optax."""
