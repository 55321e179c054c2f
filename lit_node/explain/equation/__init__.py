"""A trained right-hand side, distilled into a few named terms."""
