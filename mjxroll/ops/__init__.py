"""Array helpers in JAX: rotations, random numbers, masks, rays, height fields and tiles."""
