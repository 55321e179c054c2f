"""The functions that `import lit_node` offers for any right-hand side."""
