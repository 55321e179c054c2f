"""Trajectories, their geometry, and how they are read and served."""
