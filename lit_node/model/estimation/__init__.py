"""Fitting unknowns to readings through a model, and error bands about its forecasts."""
