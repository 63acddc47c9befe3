"""Loading one MJCF or URDF model from a path, text, a package or an object."""
