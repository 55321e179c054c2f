"""Plumbing that every layer uses: errors, files, the terminal, arrays and ranks."""
