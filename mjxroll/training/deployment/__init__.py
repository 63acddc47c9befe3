"""The metadata that a robot's controller needs to run an exported policy."""
