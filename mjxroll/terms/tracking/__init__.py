"""Motion tracking: a command that plays clips, and the terms that compare the robot with it."""
