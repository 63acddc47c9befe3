"""What stepping produces: trajectories, buffers, recordings and evaluations."""
