"""Plumbing that every layer uses: errors, atomic files, printing, and checking arguments."""
