"""Fitting the parameters of the user's physics together with a default network."""
