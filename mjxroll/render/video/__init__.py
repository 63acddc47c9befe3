"""Videos: turning episodes into frames, and writing those to files."""
