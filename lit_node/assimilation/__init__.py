"""Correcting a rollout from a few sensors: where, how and when."""
