"""Helpers that every layer uses: errors, atomic files, printing, and argument validation."""
