"""POD, point selection, sliding windows and the scores built on them."""
