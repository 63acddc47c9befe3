"""Rendering by ray casting, which needs no OpenGL."""
