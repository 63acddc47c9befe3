"""Reads demonstrations, from recordings and LeRobot datasets, in the form that a task observes."""
