"""Fitting a table's terms, hidden states and noise by likelihood."""
