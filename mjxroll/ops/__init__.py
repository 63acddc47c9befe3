"""Array helpers in JAX: rotations, random numbers and masks."""
