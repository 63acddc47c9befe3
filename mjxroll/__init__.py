"""Robot-learning simulation in JAX: MuJoCo tasks as pure, composable terms."""
