"""Training a FieldNetwork through its solver, part by part."""
