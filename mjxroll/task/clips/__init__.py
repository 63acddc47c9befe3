"""Motion clips: their files, and how one is fitted to a task's model and time step."""
