"""The default network for fields: named terms, coefficient maps, and a general closure."""
