"""The XNODE suite: what a right-hand side does, computed and put into words."""
