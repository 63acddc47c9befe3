"""Domain randomisation: events that give each env its own model parameters."""
