"""The `native` back end: threaded C MuJoCo on the CPU."""
