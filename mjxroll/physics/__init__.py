"""The physics back ends, behind one small interface."""
