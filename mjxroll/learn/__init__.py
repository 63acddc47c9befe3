"""Learning algorithms as pure functions. Importing one of these modules loads Flax and Optax."""
