"""Dynamics, and the model that steps them in the data's units."""
