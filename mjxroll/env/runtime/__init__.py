"""An `Env` in its process: devices, compiled programs, forks, pickling and shutdown."""
