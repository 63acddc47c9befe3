"""What a run records of its task and model, to rebuild them and to notice changes."""
