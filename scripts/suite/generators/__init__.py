"""Each generator writes one instance of a problem as the files that a user would bring."""
