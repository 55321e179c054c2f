"""Trajectories, with their geometry, clock, splits and statistics, and how they are written."""
