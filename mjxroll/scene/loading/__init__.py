"""Loads one MJCF or URDF model from a path, XML text, a URL or a MuJoCo object."""
