"""Rendering with MuJoCo's OpenGL renderer."""
