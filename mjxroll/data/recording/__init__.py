"""Recordings: trajectories split into episodes and stored with their model."""

# Pickles name the class by this path.
from mjxroll.data.recording.recording import Recording as Recording
